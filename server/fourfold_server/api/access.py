"""Who may do what: bearer tokens, their scopes, and the monitors that they are limited to."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from google.protobuf.message import Message

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.api.reloading import Reloading
from fourfold_server.errors import PermissionDenied, StartupError, Unauthenticated
from fourfold_server.names import quoted

# The characters of RFC 6750, and too many of them to guess.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")


class Scope(Flag):
    ANY = 0  # Every token has it.
    WRITE = auto()
    READ = auto()
    ADMIN = auto()


_SCOPES = {
    "write": Scope.WRITE,
    "read": Scope.READ,
    "admin": Scope.WRITE | Scope.READ | Scope.ADMIN,
}

RPC_SCOPES = {
    "Ingest": Scope.WRITE,
    "Send": Scope.WRITE,
    "GetPositions": Scope.WRITE,
    "GetReport": Scope.READ,
    "WatchReport": Scope.READ,
    "GetCurves": Scope.READ,
    "GetThreshold": Scope.READ,
    "Compare": Scope.READ,
    "Lookup": Scope.READ,
    "Remove": Scope.ADMIN,
    "ApplyMonitor": Scope.ADMIN,
    "ApplyMonitors": Scope.ADMIN,
    "GetMonitor": Scope.READ,
    "ListMonitors": Scope.READ,
    "DeleteMonitor": Scope.ADMIN,
}


@dataclass(frozen=True)
class Grant:
    """What one token allows."""

    scopes: Scope
    monitors: tuple[str, ...]  # Patterns, in which only * and ? are special.

    def covers(self, monitor: str) -> bool:
        return any(fnmatchcase(monitor, pattern.replace("[", "[[]")) for pattern in self.monitors)


# By the token's digest, so that the time of a look-up tells nothing of the token itself.
type Tokens = Reloading[Mapping[bytes, Grant]]


def read_tokens(path: Path) -> Tokens:
    """Read a tokens file, and follow its changes.

    A file that is emptied later shuts everyone out, but at start that must be a mistake.
    """
    tokens = Reloading([path], partial(_parse, path))
    if not tokens.current():
        raise StartupError(f"the tokens file {path} has no tokens")
    return tokens


def _parse(path: Path, content: bytes) -> Mapping[bytes, Grant]:
    """Lines like `TOKEN read,write monitors=fraud-*,credit`. No message here quotes the file."""
    grants = {}
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if not (words := line.partition("#")[0].replace(",", " ").split()):
            continue
        where, token = f"{path}, line {number}", words[0]
        grant = _grant(where, " ".join(words[1:]))
        if not _TOKEN.fullmatch(token):
            raise StartupError(f"{where}: a token is 16 or more letters, digits and ._~+/=-")
        if _digest(token) in grants:
            raise StartupError(f"{where}: this token is on an earlier line too")
        grants[_digest(token)] = grant
    return grants


def _grant(where: str, text: str) -> Grant:
    names, is_limited, patterns = text.partition("monitors=")
    if not names.split() or not set(names.split()) <= _SCOPES.keys():
        raise StartupError(
            f"{where}: give a token, then any of write, read and admin, then perhaps monitors=NAME*"
        )
    if is_limited and (not patterns.split() or _SCOPES.keys() & patterns.split()):
        raise StartupError(f"{where}: `monitors=` comes last, and needs a name or a pattern")
    scopes = Scope.ANY
    for name in names.split():
        scopes |= _SCOPES[name]
    return Grant(scopes, tuple(patterns.split()) or ("*",))


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Access:
    """One call's rights. Each check asks the tokens anew, so that it holds for open streams too."""

    def __init__(self, tokens: Tokens | None, authorization: str, needed: Scope) -> None:
        """Raises unless this value of an Authorization header has the scope."""
        scheme, _, token = authorization.partition(" ")
        if tokens and scheme.lower() != "bearer":
            raise Unauthenticated("this server needs a token: Authorization: Bearer TOKEN")
        self._tokens, self._digest, self._needed = tokens, _digest(token.strip()), needed
        self._grant()

    def covers(self, monitor: str) -> bool:
        grant = self._grant()
        return grant is None or grant.covers(monitor)

    def check(self, monitor: str) -> None:
        """Raise unless the token covers the monitor, in the same words whether or not it exists."""
        if not self.covers(monitor):
            raise PermissionDenied(f"the token does not cover monitor {quoted(monitor)}", monitor)

    def check_request(self, request: Message) -> None:
        for monitor in _monitors_named(request):
            self.check(monitor)

    def _grant(self) -> Grant | None:
        if self._tokens is None:
            return None
        if (grant := self._tokens.current().get(self._digest)) is None:
            raise Unauthenticated("the token is not one of this server's")
        if self._needed not in grant.scopes:
            raise PermissionDenied(f"the token lacks the {str(self._needed.name).lower()} scope")
        return grant


def _monitors_named(message: Message) -> Iterator[str]:
    """Every monitor that a request reads or changes, a reference included, however deep."""
    named_by = pb.Monitor | pb.GetMonitorRequest | pb.DeleteMonitorRequest
    for field, value in message.ListFields():
        if isinstance(value, Message):
            yield from _monitors_named(value)
        elif field.name == "monitors":
            yield from (name for monitor in value for name in _monitors_named(monitor))
        elif field.name == ("name" if isinstance(message, named_by) else "monitor"):
            yield value
