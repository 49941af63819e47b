"""How a run stops when its figures would not mean what they claim."""


class InvalidRunError(Exception):
    """A server did not start, a request failed, or the traffic was not what the scenario describes."""


def require(holds: bool, complaint: str) -> None:
    if not holds:
        raise InvalidRunError(complaint)
