"""The fourfold server."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fourfold_server.api.local import LocalServer

__all__ = ["LocalServer"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that importing one module does not load the whole server.
    if name != "LocalServer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fourfold_server.api.local import LocalServer

    return LocalServer
