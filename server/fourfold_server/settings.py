"""How a server is set up. The command line imports this before it needs NumPy or gRPC."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fourfold.v1 import metrics_pb2 as pb


@dataclass(frozen=True)
class Settings:
    store: str = field(default="fourfold.db", repr=False)  # A URL may hold a password.
    listen: str = "127.0.0.1:50051"
    http: str = "127.0.0.1:9464"
    monitors: tuple[pb.Monitor, ...] = ()
    unreadable_monitors: tuple[tuple[str, str], ...] = ()  # Names in the same file, each with why.
    tokens_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    allow_unauthenticated: bool = False
    http_hosts: tuple[str, ...] = ()
    log_format: Literal["text", "json"] = "text"
    id_filter_memory: int = 256  # In MiB.
    max_connection_age: float = 300.0
