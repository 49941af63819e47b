"""What `authorize` costs a hit, and what it saves in front of a real Gitea."""

import random
import re
from collections import Counter
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

from bench import client, gitea, herdless, wrk
from bench.origin import Origin
from bench.proxy import Setup
from bench.report import Report
from bench.rig import Rig
from bench.scenarios.tokens import compare_hits
from bench.server import HOST
from bench.verify import require

USERS = 1000
# Sharing gains more as traffic grows, so the counts are reported after each of these numbers of visits.
_VISITS = (250, 500, 1000)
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
        path = "/members/{id}"
        key = ["/products/0"]
        tags = ["members:{id}"]
        refresh = "1h"
    """
    setup = Setup(origin.port)
    ignoring = herdless.start(rig, setup, None, name="token ignored", more='credentials = "ignore"')
    checking = herdless.start(rig, setup, None, name="check remembered", more=checked)
    # The second has one check for each user, one without a token, one fetch, and one check to confirm that.
    for proxy, calls in ((ignoring, 1), (checking, USERS + 3)):
        with origin.expecting(calls, f"first requests with the {proxy.name}"):
            wrk.once(proxy.port, load)

    return compare_hits(rig, origin, load, ignoring, checking)


def real_gitea(rig: Rig) -> Report:
    """Each request goes to Gitea and to both caches, and their responses are compared."""
    # The run stands for the traffic of one `refresh`, however long a slow machine takes over it.
    origin, recipe = gitea.Gitea(rig), _RECIPE.read_text().replace('refresh = "5m"', 'refresh = "1h"')
    for_each_user = re.sub(r"(?m)^authorize = .*", 'credentials = "partition"', recipe)
    proxies = [_start(rig, origin, "authorize", recipe), _start(rig, origin, "partition", for_each_user)]
    rows = [["", "visits", "reads", "hits", "origin calls", "for issues", "checks", "wrong responses"]]
    rng, tallies, ratios = random.Random(1), [_Tally(proxy) for proxy in proxies], []
    for visit in range(1, max(_VISITS) + 1):
        _visit(origin, tallies, rng)
        if visit in _VISITS:
            rows += [tally.row(visit) for tally in tallies]
            ratios.append(f"{tallies[0].calls().total() / tallies[1].calls().total():.2f}")
    _require_removal_at_once(origin, proxies[0].port)
    notes = [
        f"Origin calls, authorize / partition: {', '.join(ratios)}. They include checks and writes.",
        "A collaborator and a token that were removed through the API were refused at the next request.",
    ]
    return Report(rows, notes)


@dataclass
class _Tally:
    proxy: herdless.Herdless
    reads: int = 0
    hits: int = 0
    wrong: int = 0

    def read(self, path: str, token: str | None, right: gitea.Response) -> None:
        got = gitea.call(self.proxy.port, path, token)
        self.reads += 1
        self.hits += got.is_hit
        self.wrong += (got.status, got.body) != (right.status, right.body)

    def calls(self) -> Counter[str]:
        """By route."""
        return Counter({route["route"]: route["origin_calls"] for route in self.proxy.stats()["routes"]})

    def row(self, visits: int) -> list[str]:
        calls = self.calls()
        counts = [calls.total(), calls[_PARTITIONED], calls["(permission check)"], self.wrong]
        traffic = [f"{visits:,}", f"{self.reads:,}", f"{self.hits / self.reads:.0%}"]
        return [self.proxy.name, *traffic, *(f"{count:,}" for count in counts)]


def _visit(origin: gitea.Gitea, tallies: list[_Tally], rng: random.Random) -> None:
    """One user reads a few pages of one repository, and leaves at the first refusal."""
    user = rng.choice(origin.users)
    token = rng.choices([*user.tokens, None], [85, 10, 5])[0]
    repos = rng.choices([user.repos, gitea.PUBLIC, gitea.PRIVATE], [70, 25, 5])[0]
    repo = f"/repos/{gitea.OWNER}/{rng.choice(repos)}"
    for path in (path for _ in range(_PAGES_PER_VISIT) for path in _page(repo, rng)):
        right = gitea.call(origin.port, path, token)
        for tally in tallies:
            tally.read(path, token, right)
        if right.status != HTTPStatus.OK:
            return
        if path.endswith("/comments") and rng.random() < _SHARE_THAT_COMMENT:
            for tally in tallies:
                gitea.call(tally.proxy.port, path, token, "POST", {"body": "Another comment"})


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
    first, second = (f"/repos/{gitea.OWNER}/{repo}" for repo in user.repos)
    token = f"/users/{user.name}/tokens/{quote(gitea.MAIN_TOKEN)}"
    for repo, removed, remover, refusal in (
        (first, f"{first}/collaborators/{user.name}", origin.owner, HTTPStatus.NOT_FOUND),
        (second, token, gitea.password_of(user.name), HTTPStatus.UNAUTHORIZED),
    ):
        paths = [f"{repo}/issues/1/comments", f"{repo}/contents/{gitea.FILES[0]}", f"{repo}/issues/1"]
        before = {gitea.call(port, path, user.tokens[0]).status for path in paths}
        gitea.call(port, removed, remover, "DELETE")
        after = {gitea.call(port, path, user.tokens[0]).status for path in paths}
        require((before, after) == ({HTTPStatus.OK}, {refusal}), f"{removed}: {before}, and then {after}")
