"""What the client raises. Each message is one line that names the cause."""


class Error(Exception):
    """The base of every error that the client raises."""


class InvalidInput(Error, ValueError):
    """An argument is wrong, by the client's check or the server's."""


class TooLarge(InvalidInput):
    """The rows of one commit do not fit in one batch."""


class PositionMoved(Error):
    """A source is not where a commit starts. Ask for the positions, and read on from there."""


class NotFound(Error):
    """There is no such monitor."""


class Refused(Error):
    """The server will not take this batch or request as things stand."""


class AccessDenied(Error):
    """The token is missing, unknown or too narrow."""


class Unavailable(Error):
    """The server could not be reached, or did not answer in time."""
