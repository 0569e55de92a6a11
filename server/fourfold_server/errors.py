"""The errors that callers are told about. Anything else that is raised is a bug."""


class RequestError(Exception):
    """Its message is written for the caller. `code` names the gRPC status."""

    code = "UNKNOWN"


class Invalid(RequestError):
    code = "INVALID_ARGUMENT"


class NotFound(RequestError):
    code = "NOT_FOUND"


class Conflict(RequestError):
    """The request is well formed, but the monitor's settings or rows rule it out."""

    code = "FAILED_PRECONDITION"


class OverLimit(RequestError):
    code = "RESOURCE_EXHAUSTED"


class Unavailable(RequestError):
    """Nothing was acknowledged, and the same request may succeed later."""

    code = "UNAVAILABLE"


class DamagedData(RequestError):
    code = "DATA_LOSS"


class StartupError(Exception):
    """Why the server, or a command that opens a store, cannot run."""
