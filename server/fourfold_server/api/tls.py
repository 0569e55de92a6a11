"""The certificates of both ports. Each new connection gets those that are in the files now."""

import ssl
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from fourfold_server.api.reloading import Reloading
from fourfold_server.errors import StartupError


class _Certificates(NamedTuple):
    http: ssl.SSLContext
    grpc: grpc.ServerCertificateConfiguration


class Tls:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self.is_mutual = client_ca is not None
        self._certificates = Reloading([*filter(None, [cert, key, client_ca])], self._load)

    def for_http(self) -> ssl.SSLContext:
        def use_current(connection: Any, *_: object) -> None:
            connection.context = self._certificates.current().http

        context = self._certificates.current().http
        context.sni_callback = use_current  # Called in every handshake, even one without a name.
        return context

    def for_grpc(self) -> grpc.ServerCredentials:
        in_use = self._certificates.current()

        def fetch_if_changed() -> Any:
            nonlocal in_use
            before, in_use = in_use, self._certificates.current()
            return None if in_use is before else in_use.grpc

        return grpc.dynamic_ssl_server_credentials(in_use.grpc, fetch_if_changed, self.is_mutual)

    def _load(self, chain: bytes, private: bytes, authority: bytes | None = None) -> _Certificates:
        def no_password() -> str:
            raise StartupError(f"the key {self._key} is encrypted; give it without a password")

        http = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # A resumed session would let in a client whose authority has since been removed.
        http.options |= ssl.OP_NO_TICKET
        http.num_tickets = 0
        try:
            http.load_cert_chain(self._cert, self._key, no_password)
        except ssl.SSLError as error:
            raise StartupError(
                f"{self._cert} and {self._key} are not a certificate and its key, in PEM"
            ) from error
        if self._client_ca:
            try:
                http.load_verify_locations(self._client_ca)
            except ssl.SSLError as error:
                raise StartupError(f"{self._client_ca} holds no certificate in PEM") from error
            # Probes come without a certificate, so the other routes ask for it themselves.
            http.verify_mode = ssl.CERT_OPTIONAL
        for_grpc = grpc.ssl_server_certificate_configuration([(private, chain)], authority)
        return _Certificates(http, for_grpc)
