"""The part of nginx's set-up that the origin and the peer share."""

from bench.rig import Rig
from bench.server import Server

_TEMP_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def start(rig: Rig, port: int, http: str, core: int | None = None) -> Server:
    """Runs one worker, with `http` as the rest of its http block."""
    temp_paths = "".join(f"{kind}_temp_path {rig.memory_scratch}/{port}-{kind};" for kind in _TEMP_PATHS)
    config = f"""
        daemon off;
        user root;  # Ignored unless run as root, whose workers could not otherwise read the scratch files.
        worker_processes 1;
        pid {rig.scratch}/{port}.pid;
        events {{ worker_connections 4096; }}
        http {{
            access_log off;
            keepalive_requests 1000000000;
            {temp_paths}
            {http}
        }}
    """
    return rig.start(["nginx", "-e", "stderr", "-c", str(rig.write(f"{port}.conf", config))], port, core)
