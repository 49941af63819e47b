"""An API whose writes change other routes than their own: a forum. It knows of no cache."""

import json
import time
from http.server import BaseHTTPRequestHandler

from bench.application import Application, send_json

BOARDS = 5
TOPICS_EACH = 40
TOPICS = BOARDS * TOPICS_EACH
PAGE_SIZE = 8
USERS = 50

_WORK_SECONDS = 0.005


def page_of(topic: int) -> str:
    return f"/boards/{topic // TOPICS_EACH}/topics?page={topic % TOPICS_EACH // PAGE_SIZE}"


def changed_by(path: str, body: str) -> set[str]:
    """The URLs whose responses a write changes. Topics and pages show authors and counts of replies."""
    match path.split("/")[1:]:
        case ["replies"]:
            topic = json.loads(body)["topic_id"]
            return {f"/topics/{topic}/replies", f"/topics/{topic}", page_of(topic)}
        case ["topics", topic, "votes"]:
            return {f"/topics/{topic}"}
        case ["topics", topic]:
            return {path, page_of(int(topic))}
        case _:
            own = [topic for topic in range(TOPICS) if path == f"/users/{_author(topic)}"]
            return {path, *(f"/topics/{topic}" for topic in own), *map(page_of, own)}


class Forum(Application[str]):
    def __init__(self) -> None:
        super().__init__(_Handler)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Forum

    def do_GET(self) -> None:
        with self.server.lock:
            self.server.reads += 1
            revision = self.server.revisions[self.path]
        # The revision is a text, so that nothing can take it for an id.
        self._send({"data": _content(self.path), "revision": f"no. {revision}"})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with self.server.lock:
            self.server.revisions.update(changed_by(self.path, body))
        self._send({"ok": True})

    def do_PATCH(self) -> None:
        self.do_POST()

    def log_message(self, *_: object) -> None:
        pass

    def _send(self, response: object) -> None:
        time.sleep(_WORK_SECONDS)
        send_json(self, response)


def _author(topic: int) -> int:
    return topic * 7 % USERS


def _topic(topic: int) -> object:
    return {"id": topic, "board_id": topic // TOPICS_EACH, "author": {"id": _author(topic)}}


def _content(url: str) -> object:
    path, _, page = url.partition("?page=")
    match path.split("/")[1:]:
        case ["boards", board, "topics"]:
            first = int(board) * TOPICS_EACH + int(page) * PAGE_SIZE
            return [_topic(topic) for topic in range(first, first + PAGE_SIZE)]
        case ["topics", topic]:
            return _topic(int(topic))
        case ["users", user]:
            return {"id": int(user)}
        case _:
            return []
