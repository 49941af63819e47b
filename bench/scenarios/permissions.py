"""What `authorize` costs a hit, and what it saves in front of a real Gitea."""

import random
import re
import time
from http import HTTPStatus
from pathlib import Path

from bench import client, gitea, herdless, wrk
from bench.origin import Origin
from bench.proxy import Setup
from bench.report import Report
from bench.rig import Rig
from bench.scenarios.tokens import compare_hits
from bench.server import HOST
from bench.verify import require

USERS = 1000
VISITS = 250
_PAGES_PER_VISIT = 4
_RECIPE = Path(__file__).parents[2] / "config/gitea.toml"
_SHARE_THAT_COMMENT = 0.05
_PARTITIONED = "/api/v1/repos/{owner}/{repo}/issues/{index}"


def checked_hit(rig: Rig) -> Report:
    origin = Origin(rig)
    tokens = [random.Random(user).randbytes(20).hex() for user in range(USERS)]
    request = client.request(f"/small/{wrk.number(0)}", headers={"Authorization": f"Bearer {wrk.NUMBER}"})
    load = wrk.Load(request, range(USERS), words=rig.write("tokens.txt", "\n".join(tokens)))

    checked = """
        [[route]]
        path = "/small/{id}"
        [route.authorize]
        path = "/small/check-{id}"
        key = ["/products/0"]
        tags = ["members:{id}"]
        refresh = "1h"
    """
    setup = Setup(origin.port)
    ignoring = herdless.start(rig, setup, None, name="token ignored", more='credentials = "ignore"')
    checking = herdless.start(rig, setup, None, name="check remembered", more=checked)
    # The second has one check for each user, one fetch, and one check that confirms the fetch.
    for proxy, calls in ((ignoring, 1), (checking, USERS + 2)):
        with origin.expecting(calls, f"first requests with the {proxy.name}"):
            wrk.once(proxy.port, load)

    return compare_hits(rig, origin, load, ignoring, checking)


def real_gitea(rig: Rig) -> Report:
    """Each request goes to Gitea and to both caches, and their responses are compared."""
    origin, recipe = gitea.Gitea(rig), _RECIPE.read_text()
    for_each_user = re.sub(r"(?m)^authorize = .*", 'credentials = "partition"', recipe)
    proxies = [_start(rig, origin, "authorize", recipe), _start(rig, origin, "partition", for_each_user)]
    rng, began = random.Random(1), time.monotonic()
    reads, hits, wrong = 0, [0, 0], [0, 0]
    for visit in range(VISITS):
        user = rng.choice(origin.users)
        token = rng.choices([*user.tokens, None], [85, 10, 5])[0]
        repos = rng.choices([user.repos, gitea.PUBLIC, gitea.PRIVATE], [70, 25, 5])[0]
        repo = f"/repos/{gitea.OWNER}/{rng.choice(repos)}"
        for path in (path for _ in range(_PAGES_PER_VISIT) for path in _page(repo, rng)):
            right, reads = gitea.call(origin.port, path, token), reads + 1
            for index, proxy in enumerate(proxies):
                got = gitea.call(proxy.port, path, token)
                hits[index] += got.is_hit
                wrong[index] += (got.status, got.body) != (right.status, right.body)
            if right.status != HTTPStatus.OK:
                break
            if path.endswith("/comments") and rng.random() < _SHARE_THAT_COMMENT:
                for proxy in proxies:
                    gitea.call(proxy.port, path, token, "POST", {"body": f"visit {visit}"})

    routes = [proxy.stats()["routes"] for proxy in proxies]
    calls = [sum(route["origin_calls"] for route in listed) for listed in routes]
    rows = [["", "hits", "origin calls", "for issues", "checks", "wrong responses"]]
    for index, proxy in enumerate(proxies):
        by_route = {route["route"]: route["origin_calls"] for route in routes[index]}
        counts = [calls[index], by_route[_PARTITIONED], by_route.get("(permission check)", 0), wrong[index]]
        rows.append([proxy.name, f"{hits[index] / reads:.0%}", *(f"{count:,}" for count in counts)])
    notes = [
        f"Origin calls, authorize / partition: {calls[0] / calls[1]:.2f}",
        f"{reads:,} reads in {time.monotonic() - began:.0f} s. Calls include checks and writes.",
    ]
    _require_removal_at_once(origin, proxies[0].port)
    return Report(
        rows, [*notes, "A collaborator who was removed through the API got 404 at the next request."]
    )


def _page(repo: str, rng: random.Random) -> list[str]:
    """What one page reads: an issue with its sidebar and comments, or a file with its history."""
    if rng.randrange(2):
        issue = f"{repo}/issues/{rng.randint(1, gitea.ISSUES)}"
        return [issue, f"{repo}/labels", f"{repo}/milestones", f"{issue}/comments"]
    file = rng.choice(gitea.FILES)
    return [f"{repo}/contents/{file}", f"{repo}/commits?path={file}&stat=false&files=false"]


def _start(rig: Rig, origin: gitea.Gitea, name: str, config: str) -> herdless.Herdless:
    port, admin_port = rig.port(), rig.port()
    listeners = f'server.listen = "{HOST}:{port}"\nadmin.listen = "{HOST}:{admin_port}"\n'
    path = rig.write(f"{name}.toml", listeners + config.replace("127.0.0.1:3000", f"{HOST}:{origin.port}"))
    server = rig.start([str(rig.options.binary), "serve", "--config", str(path)], port)
    instance = herdless.Herdless(name, server, None, admin_port=admin_port)
    server.wait_until(instance.is_ready, "become ready")
    return instance


def _require_removal_at_once(origin: gitea.Gitea, port: int) -> None:
    user = origin.users[0]
    repo = f"/repos/{gitea.OWNER}/{user.repos[0]}"
    paths = [f"{repo}/contents", f"{repo}/issues/1", f"{repo}/issues/1/comments"]
    before = [gitea.call(port, path, user.tokens[0]).status for path in paths]
    gitea.call(port, f"{repo}/collaborators/{user.name}", origin.owner, "DELETE")
    after = [gitea.call(port, path, user.tokens[0]).status for path in paths]
    require(
        (before, after) == ([200] * 3, [404] * 3), f"a removed collaborator got {before}, and then {after}"
    )
