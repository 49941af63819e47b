"""A real Gitea, unchanged, with users, repositories and tokens of several scopes."""

import base64
import http.client
import json
import os
import random
import shutil
import subprocess
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from bench.rig import Rig
from bench.server import HOST
from bench.verify import require

USERS = 30
OWNER = "acme"
PUBLIC = ("site", "docs")
PRIVATE = ("app", "infra", "billing", "mobile")
ISSUES = 8
FILES = [f"src/module{number}.rs" for number in range(12)]
_PASSWORD = "only-for-this-run"
_EVERYTHING = ["write:issue", "read:repository"]
MAIN_TOKEN = " ".join(_EVERYTHING)
_NARROWER = (["read:repository"], ["read:issue"], ["read:user"], [*_EVERYTHING, "public-only"])


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    is_hit: bool


@dataclass(frozen=True)
class User:
    name: str
    tokens: list[str]
    """The first has every scope that the run needs, and the name `MAIN_TOKEN`."""
    repos: list[str]
    """The private ones that the user collaborates on."""


def password_of(name: str) -> str:
    """As an Authorization header. Gitea takes nothing else for managing tokens."""
    return "Basic " + base64.b64encode(f"{name}:{_PASSWORD}".encode()).decode()


def call(port: int, path: str, token: str | None, method: str = "GET", body: object = None) -> Response:
    # Gitea builds URLs from these, so it gets the same ones with and without a proxy.
    headers = {"Host": "gitea.example", "X-Forwarded-Proto": "http", "Content-Type": "application/json"}
    if token:
        headers["Authorization"] = token
    with closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request(method, f"/api/v1{path}", json.dumps(body) if body else None, headers)
        response = connection.getresponse()
        return Response(response.status, response.read(), "; hit" in response.getheader("cache-status", ""))


class Gitea:
    def __init__(self, rig: Rig) -> None:
        require(shutil.which("gitea") is not None, "gitea is not on the PATH; conda-forge has it")
        self.port, home = rig.port(), rig.directory()
        (home / "custom/conf").mkdir(parents=True)
        (home / "custom/conf/app.ini").write_text(_settings(self.port))
        command = ["env", f"HOME={home}", "gitea", "--work-path", str(home)]
        if os.geteuid() == 0:  # Gitea refuses to run as root
            subprocess.run(["chown", "-R", "nobody", home], check=True)
            as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
            command = [*as_nobody, "env", "USER=nobody", *command]
        account = ["--username", OWNER, "--password", _PASSWORD, "--email", f"{OWNER}@example.test"]
        for arguments in (["migrate"], ["admin", "user", "create", "--admin", *account]):
            subprocess.run([*command, *arguments], check=True, stdout=subprocess.DEVNULL)
        rig.start([*command, "web"], self.port, rig.options.load_core)
        self.owner = self._token(OWNER, ["all"])
        for repo in (*PUBLIC, *PRIVATE):
            self._add_repository(repo)
        rng = random.Random(1)
        self.users = [self._add_user(f"user{number}", rng) for number in range(USERS)]

    def _write(self, path: str, body: object, token: str | None = None, method: str = "POST") -> Any:  # noqa: ANN401 (JSON)
        response = call(self.port, path, token or self.owner, method, body)
        require(response.status < http.HTTPStatus.MULTIPLE_CHOICES, f"{method} {path}: {response}")
        return json.loads(response.body or "null")

    def _token(self, name: str, scopes: list[str]) -> str:
        token = {"name": " ".join(scopes), "scopes": scopes}
        made = self._write(f"/users/{name}/tokens", token, password_of(name))
        return f"token {made['sha1']}"

    def _add_repository(self, repo: str) -> None:
        self._write("/user/repos", {"name": repo, "private": repo in PRIVATE, "issue_labels": "Default"})
        text = base64.b64encode(f"// {repo}".encode()).decode()
        files = [{"operation": "create", "path": path, "content": text} for path in FILES]
        self._write(f"/repos/{OWNER}/{repo}/contents", {"files": files})
        self._write(f"/repos/{OWNER}/{repo}/milestones", {"title": f"{repo} 1.0"})
        for index in range(1, ISSUES + 1):
            self._write(f"/repos/{OWNER}/{repo}/issues", {"title": f"{repo} issue {index}"})
            self._write(f"/repos/{OWNER}/{repo}/issues/{index}/comments", {"body": f"about {repo} {index}"})

    def _add_user(self, name: str, rng: random.Random) -> User:
        account = {"username": name, "password": _PASSWORD, "email": f"{name}@example.test"}
        self._write("/admin/users", {**account, "must_change_password": False})
        repos = rng.sample(PRIVATE, 2)
        for repo in repos:
            permission = {"permission": rng.choice(["read", "write"])}
            self._write(f"/repos/{OWNER}/{repo}/collaborators/{name}", permission, method="PUT")
        return User(name, [self._token(name, _EVERYTHING), self._token(name, rng.choice(_NARROWER))], repos)


def _settings(port: int) -> str:
    return f"""
[server]
HTTP_ADDR = {HOST}
HTTP_PORT = {port}
ROOT_URL = http://gitea.example/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
