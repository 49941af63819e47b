"""HAProxy, nginx and Varnish: one core each, no access log, connections kept alive on both sides."""

from bench import nginx
from bench.proxy import STALE_SECONDS, Proxy, Setup
from bench.rig import Rig
from bench.server import HOST

_OPEN_FILES = 2000
_SENDFILE_PAYS_FROM_BYTES = 16 * 1024


def start_haproxy(rig: Rig, setup: Setup) -> Proxy:
    port = rig.port()
    rules = "http-request cache-use store\nhttp-response cache-store store" if setup.cache else ""
    cleartext = "proto h2" if setup.http2 else ""
    protocols = f"ssl crt {setup.pem} alpn h2,http/1.1" if setup.pem else cleartext
    config = f"""
        global
            nbthread 1
            maxconn 2000
        defaults
            mode http
            timeout connect 10s
            timeout client 75s
            timeout server 60s
        cache store
            total-max-size {setup.cache_mib}
            max-object-size 262144
            max-age {setup.fresh_seconds}
            process-vary on
        frontend clients
            bind {HOST}:{port} {protocols}
            default_backend origin
        backend origin
            http-reuse always
            {rules}
            server only {HOST}:{setup.origin_port}
    """
    path = rig.write(f"{port}.cfg", config.rstrip() + "\n")
    return Proxy("HAProxy", rig.start(["haproxy", "-db", "-f", str(path)], port, setup.core))


def start_nginx(rig: Rig, setup: Setup) -> Proxy:
    port = rig.port()
    # Keeping cache files open pays only while all of them fit.
    open_files = f"max={_OPEN_FILES}" if setup.keys <= _OPEN_FILES else "off"
    protocols = f"{'ssl' if setup.pem else ''} {'http2' if setup.http2 else ''}"
    tls = f"ssl_protocols TLSv1.3; ssl_certificate {setup.pem}; ssl_certificate_key {setup.pem};"
    http = f"""
        sendfile {"on" if setup.body_bytes >= _SENDFILE_PAYS_FROM_BYTES else "off"};
        open_file_cache {open_files};
        proxy_cache_path {rig.memory_scratch}/{port}-cache keys_zone=store:64m
            inactive={STALE_SECONDS} use_temp_path=off;
        upstream origin {{
            server {HOST}:{setup.origin_port};
            keepalive 256;
            keepalive_requests 1000000000;
        }}
        server {{
            listen {HOST}:{port} backlog=4096 {protocols};
            {tls if setup.pem else ""}
            location / {{
                proxy_pass http://origin;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                proxy_cache {"store" if setup.cache else "off"};
                proxy_buffering {"on" if setup.cache else "off"};
                proxy_cache_lock on;
                proxy_cache_use_stale updating;
            }}
        }}
    """
    return Proxy("nginx", nginx.start(rig, port, http, setup.core))


def start_varnish(rig: Rig, setup: Setup) -> Proxy:
    port = rig.port()
    vcl = f"""
        vcl 4.1;
        backend origin {{ .host = "{HOST}"; .port = "{setup.origin_port}"; }}
        sub vcl_recv {{ {"" if setup.cache else "return (pass);"} }}
    """
    parameters = {
        "default_grace": STALE_SECONDS - setup.fresh_seconds,
        "thread_pools": 1,
        "thread_pool_min": 2 * setup.clients,
        "thread_queue_limit": 2000,
        "feature": "+http2" if setup.http2 else "none",
    }
    command = ["varnishd", "-F", "-j", "none", "-T", "none", "-a", f"{HOST}:{port}"]
    command += ["-n", f"{rig.scratch}/{port}-varnish", "-f", str(rig.write(f"{port}.vcl", vcl))]
    command += [
        "-s",
        f"malloc,{setup.cache_mib}m",
        *(f"-p{name}={value}" for name, value in parameters.items()),
    ]
    return Proxy("Varnish", rig.start(command, port, setup.core))


STARTERS = (start_haproxy, start_nginx, start_varnish)


def start_all(rig: Rig, setup: Setup) -> list[Proxy]:
    """Varnish is left out where clients come by TLS, which it does not speak."""
    return [start(rig, setup) for start in STARTERS if not (setup.pem and start is start_varnish)]
