"""Who may do what: bearer tokens, and the scope that each RPC needs."""

import hashlib
import hmac
import re
from enum import Flag, auto
from pathlib import Path

from fourfold_server.errors import RequestError, StartupError

# The characters of RFC 6750, and too many of them to guess.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")


class Unauthenticated(RequestError):
    code = "UNAUTHENTICATED"


class PermissionDenied(RequestError):
    code = "PERMISSION_DENIED"


class Scope(Flag):
    ANY = 0  # Every token has it.
    WRITE = auto()
    READ = auto()
    ADMIN = auto()


_GRANTS = {
    "write": Scope.WRITE,
    "read": Scope.READ,
    "admin": Scope.WRITE | Scope.READ | Scope.ADMIN,
}

RPC_SCOPES = {
    "Ingest": Scope.WRITE,
    "Send": Scope.WRITE,
    "GetReport": Scope.READ,
    "WatchReport": Scope.READ,
    "GetCurves": Scope.READ,
    "GetThreshold": Scope.READ,
    "Compare": Scope.READ,
    "ApplyMonitor": Scope.ADMIN,
    "GetMonitor": Scope.READ,
    "ListMonitors": Scope.READ,
    "DeleteMonitor": Scope.ADMIN,
}


class Tokens:
    """The lines of a file, each a token and its scopes. No message here quotes that file."""

    def __init__(self, path: Path) -> None:
        try:
            lines = Path(path).read_text("utf-8-sig", "replace").splitlines()
        except OSError as error:
            raise StartupError(f"cannot read the tokens file {path}: {error.strerror}") from None
        self._scopes: dict[bytes, Scope] = {}
        for number, line in enumerate(lines, 1):
            if words := line.partition("#")[0].replace(",", " ").split():
                self._add(f"{path}, line {number}", words[0], words[1:])
        if not self._scopes:
            raise StartupError(f"the tokens file {path} has no tokens")

    def _add(self, where: str, token: str, scopes: list[str]) -> None:
        if not scopes or not set(scopes) <= _GRANTS.keys():
            raise StartupError(f"{where}: give a token, then any of write, read and admin")
        if not _TOKEN.fullmatch(token):
            raise StartupError(f"{where}: a token is 16 or more letters, digits and ._~+/=-")
        digest = _digest(token)
        if digest in self._scopes:
            raise StartupError(f"{where}: this token is on an earlier line too")
        self._scopes[digest] = Scope.ANY
        for scope in scopes:
            self._scopes[digest] |= _GRANTS[scope]

    def check(self, authorization: str, needed: Scope) -> None:
        """Raise unless this value of an Authorization header has the scope."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("this server needs a token: Authorization: Bearer TOKEN")
        digest = _digest(token.strip())
        found = [s for known, s in self._scopes.items() if hmac.compare_digest(known, digest)]
        if not found:
            raise Unauthenticated("the token is not one of this server's")
        if needed not in found[0]:
            raise PermissionDenied(f"the token lacks the {str(needed.name).lower()} scope")


def _digest(token: str) -> bytes:
    """Digests are all as long, so that comparing them does not give away a token's length."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
