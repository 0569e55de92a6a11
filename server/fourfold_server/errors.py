"""The errors that callers are told about. Anything else that is raised is a fault of the server."""

from typing import Self


class RequestError(Exception):
    """Its message is written for the caller. `code` names the gRPC status."""

    code = "UNKNOWN"

    def __init__(self, message: str, monitor: str = "") -> None:
        """`monitor` is given where the error concerns that monitor and no other."""
        super().__init__(message)
        self.monitor = monitor

    def copy(self, prefix: str = "") -> Self:
        """The same error without its traceback, which would keep a whole batch in memory."""
        return type(self)(f"{prefix}{self}", self.monitor)


class Invalid(RequestError):
    code = "INVALID_ARGUMENT"


class NotFound(RequestError):
    code = "NOT_FOUND"


class Conflict(RequestError):
    """The request is well formed, but the monitor's settings or rows rule it out."""

    code = "FAILED_PRECONDITION"


class PositionMoved(RequestError):
    """A batch does not start where its source has been counted up to."""

    code = "ABORTED"


class OverLimit(RequestError):
    code = "RESOURCE_EXHAUSTED"


class Unauthenticated(RequestError):
    code = "UNAUTHENTICATED"


class PermissionDenied(RequestError):
    code = "PERMISSION_DENIED"


class Unavailable(RequestError):
    """Nothing was acknowledged, and the same request may succeed later."""

    code = "UNAVAILABLE"


class DamagedData(RequestError):
    code = "DATA_LOSS"


class StartupError(Exception):
    """Why the server, or a command that opens a store, cannot run."""
