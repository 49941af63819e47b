"""What it costs a hit to go by the claims of an RS256 token."""

import base64
import json
import subprocess
import time
from pathlib import Path

from bench import client, herdless, measure, wrk
from bench.origin import Origin
from bench.proxy import Proxy, Setup
from bench.report import Report
from bench.rig import Rig

USERS = 1000
_TENANTS = 10


def jwt_hit(rig: Rig) -> Report:
    origin = Origin(rig)
    private, public = rig.scratch / "jwt.key", rig.scratch / "jwt.pub"
    _openssl("genpkey", "-quiet", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048", "-out", private)
    _openssl("pkey", "-in", private, "-pubout", "-out", public)
    tokens = [_token(private, user) for user in range(USERS)]
    request = client.request(f"/small/{wrk.number(0)}", headers={"Authorization": f"Bearer {wrk.NUMBER}"})
    load = wrk.Load(request, range(USERS), words=rig.write("tokens.txt", "\n".join(tokens)))

    by_claims = f"""
        session = "required"
        key.claims = ["tenant", "role"]
        [session]
        jwt = {{ public_key = "{public}", issuer = "https://idp.example/", audience = "api" }}
    """
    setup = Setup(origin.port)
    ignoring = herdless.start(rig, setup, None, name="token ignored", more='credentials = "ignore"')
    verifying = herdless.start(rig, setup, None, name="keyed on claims", more=by_claims)
    for proxy, entries in ((ignoring, 1), (verifying, _TENANTS)):
        with origin.expecting(entries, f"first requests with the {proxy.name}"):
            wrk.once(proxy.port, load)

    size = f"Each token has {len(tokens[-1])} bytes, and was verified before the rounds began."
    report = compare_hits(rig, origin, load, ignoring, verifying)
    return Report(report.rows, [*report.notes, size])


def compare_hits(rig: Rig, origin: Origin, load: wrk.Load, baseline: Proxy, other: Proxy) -> Report:
    """The CPU time of the same hits on two proxies, in alternating rounds."""
    field = [baseline, other]
    samples = measure.alternate(field, rig.options.rounds, lambda proxy: measure.hits(origin, proxy, load))
    rows = [["", "CPU µs/request", "range"]]
    for proxy, costs in zip(field, samples, strict=True):
        spread = f"{min(cost.cpu_us for cost in costs):.1f}-{max(cost.cpu_us for cost in costs):.1f}"
        rows.append([proxy.name, f"{measure.median_cost(costs).cpu_us:.2f}", spread])
    plain, keyed = (measure.median_cost(costs).cpu_us for costs in samples)
    return Report(rows, [f"CPU, {other.name} / {baseline.name}: {keyed / plain:.2f}"])


def _token(key: Path, user: int) -> str:
    header = {"alg": "RS256", "typ": "JWT", "kid": "bench"}
    claims = {
        "iss": "https://idp.example/",
        "aud": "api",
        "sub": f"user-{user:024}",
        "exp": int(time.time()) + 3600,
        "scope": "openid profile email products:read products:write",
        "email": f"user{user}@shop.example",
        "tenant": f"tenant-{user % _TENANTS}",
        "role": "member",
    }
    message = b".".join(_base64(json.dumps(part).encode()) for part in (header, claims))
    return (message + b"." + _base64(_openssl("dgst", "-sha256", "-sign", key, stdin=message))).decode()


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _openssl(*arguments: str | Path, stdin: bytes = b"") -> bytes:
    return subprocess.run(["openssl", *arguments], input=stdin, stdout=subprocess.PIPE, check=True).stdout
