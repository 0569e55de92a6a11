"""The two ports and their protection, all checked before the store is touched."""

import errno
import ipaddress
import logging
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from fourfold_server.api.access import Tokens, read_tokens
from fourfold_server.api.tls import Tls
from fourfold_server.errors import StartupError
from fourfold_server.settings import Settings

_log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"([\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", re.ASCII)
_NO_SUCH_FAMILY = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


class Port:
    """HOST:PORT, with a socket for each address that the host has."""

    def __init__(self, option: str, address: str) -> None:
        match = _ADDRESS.fullmatch(address)
        if not match or int(match[2]) > 65_535:
            raise StartupError(f"{option} must be like 127.0.0.1:8000 or [::1]:8000: {address!r}")
        self.host, self.number = match[1], int(match[2])
        self.sockets: list[socket.socket] = []
        try:
            found = socket.getaddrinfo(self.host.strip("[]"), None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise StartupError(f"cannot listen on {address}: no such host") from error
        self._places = list(dict.fromkeys((family, place) for family, *_, place in found))

    def __str__(self) -> str:
        return f"{self.host}:{self.number}"

    @property
    def is_loopback(self) -> bool:
        return all(ipaddress.ip_address(place[0]).is_loopback for _, place in self._places)

    def bind(self) -> None:
        """Take every address. With only some, callers would be split between two servers."""
        for tried, (family, (host, _, *scope)) in enumerate(self._places, 1):
            try:
                self.sockets.append(_bound(family, (host, self.number, *scope)))
            except OSError as error:
                # `localhost` names ::1 even where IPv6 is off.
                has_others = self.sockets or tried < len(self._places)
                if error.errno not in _NO_SUCH_FAMILY or not has_others:
                    raise self.failure(error) from error
            else:
                self.number = self.sockets[0].getsockname()[1]

    def listen(self) -> None:
        try:
            for each in self.sockets:
                each.listen()
        except OSError as error:
            raise self.failure(error) from error

    def release(self) -> list[str]:
        """Close the sockets, and give their addresses to gRPC, which makes its own."""
        hosts = [each.getsockname()[0] for each in self.sockets]
        self.close()
        return [
            f"[{host}]:{self.number}" if ":" in host else f"{host}:{self.number}" for host in hosts
        ]

    def close(self) -> None:
        while self.sockets:
            self.sockets.pop().close()

    def failure(self, error: OSError) -> StartupError:
        in_use = error.errno == errno.EADDRINUSE
        cause = "the port is in use; is another server running?" if in_use else error.strerror
        return StartupError(f"cannot listen on {self}: {cause}")


def _bound(family: socket.AddressFamily, place: tuple[object, ...]) -> socket.socket:
    with ExitStack() as on_failure:
        bound = on_failure.enter_context(socket.socket(family))
        if sys.platform != "win32":  # There it would let a second server take the same port.
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        bound.bind(place)
        on_failure.pop_all()
    return bound


@dataclass(frozen=True)
class Listening:
    grpc: Port
    http: Port
    tokens: Tokens | None
    tls: Tls | None

    @property
    def needs_certificate(self) -> bool:
        return self.tls is not None and self.tls.is_mutual

    @property
    def authenticates(self) -> bool:
        return self.tokens is not None or self.needs_certificate


@contextmanager
def listening(settings: Settings) -> Iterator[Listening]:
    """Check the settings for tokens and TLS, and hold both ports for the length of the block."""
    tokens = read_tokens(settings.tokens_file) if settings.tokens_file else None
    ports = Port("--listen", settings.listen), Port("--http", settings.http)
    plan = Listening(*ports, tokens, _tls(settings))
    for port in (port for port in ports if not port.is_loopback):
        if not (plan.authenticates or settings.allow_unauthenticated):
            raise StartupError(
                f"anyone who can reach {port} could read and delete monitors; give --tokens-file"
                " or --tls-client-ca, or accept that with --allow-unauthenticated"
            )
        if plan.tokens and not plan.tls:
            _log.warning("%s has no TLS, so the network must keep tokens secret", port)
    try:
        plan.http.bind()
        plan.http.listen()
        plan.grpc.bind()
        yield plan
    finally:
        for port in ports:
            port.close()


def _tls(settings: Settings) -> Tls | None:
    if settings.tls_cert and settings.tls_key:
        return Tls(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
    if settings.tls_cert or settings.tls_key or settings.tls_client_ca:
        raise StartupError("TLS needs both --tls-cert and --tls-key")
    return None
