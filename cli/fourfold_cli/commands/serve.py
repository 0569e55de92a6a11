"""`fourfold serve`, `backup` and `restore`: the commands that open a store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from fourfold_cli.options import FILE, from_environment
from fourfold_cli.output import printable


def setting(flag: str, **attributes: Any) -> Callable[[Any], Any]:
    """An option that can also be given as FOURFOLD_<NAME>."""
    return click.option(flag, show_default=True, **from_environment(flag), **attributes)


store_option = setting(
    "--store", default="fourfold.db", metavar="FILE|URL", help="A SQLite file or postgresql://..."
)


@click.command()
@store_option
@setting("--listen", default="127.0.0.1:50051", metavar="HOST:PORT", help="Where to serve gRPC.")
@setting(
    "--http",
    default="127.0.0.1:9464",
    metavar="HOST:PORT",
    help="Where to serve the dashboard, JSON, /metrics and the probes.",
)
@setting(
    "--monitors", type=FILE, help="Monitors' settings. What has changed in it is applied at start."
)
@setting("--tokens-file", type=FILE, help="The tokens that callers must present.")
@setting("--tls-cert", type=FILE, help="The server's certificate chain, in PEM.")
@setting("--tls-key", type=FILE, help="The certificate's private key.")
@setting("--tls-client-ca", type=FILE, help="Require client certificates signed by this CA.")
@setting("--allow-unauthenticated", is_flag=True, help="Serve beyond loopback without tokens.")
@setting(
    "--http-hosts",
    multiple=True,
    metavar="NAME,...",
    help="More Host names for the HTTP port to answer to.",
)
@setting(
    "--id-filter-memory",
    type=click.IntRange(min=0),
    default=256,
    metavar="MIB",
    help="Memory for filters that make ids faster to look up. An id takes two bytes.",
)
@setting("--log-format", type=click.Choice(["text", "json"]), default="text")
@setting(
    "--max-connection-age",
    type=click.FloatRange(min=0),
    default=300.0,
    metavar="SECONDS",
    help="Clients reconnect this often, so that new replicas get their share.",
)
def serve(monitors: Path | None, http_hosts: tuple[str, ...], **options: Any) -> None:
    """Run the server until SIGTERM or Ctrl-C."""
    import fourfold_server.api.server as server
    from fourfold_server.settings import Settings

    if monitors:
        from fourfold_cli.monitor_files import read_monitors

        with monitors.open("rb") as file:
            readable, faults = read_monitors(file)
        options |= {"monitors": tuple(readable), "unreadable_monitors": tuple(faults)}
    hosts = tuple(name for names in http_hosts for name in names.split(",") if name)
    with startup_errors():
        server.serve(Settings(http_hosts=hosts, **options))


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@store_option
def backup(file: Path, store: str) -> None:
    """Copy a store to FILE. Its server may be running."""
    from fourfold_server.store import backup

    with startup_errors():
        left_out = backup.backup(store, file)
    click.echo(printable(f"Wrote {file} ({file.stat().st_size:,} bytes)."))
    fail_for_damage(left_out)


@click.command()
@click.argument("file", type=FILE)
@store_option
def restore(file: Path, store: str) -> None:
    """Fill an empty store from the backup in FILE."""
    from fourfold_server.store import backup

    with startup_errors():
        left_out = backup.restore(file, store)
    click.echo(printable(f"Restored {file}."))
    fail_for_damage(left_out)


def fail_for_damage(left_out: list[str]) -> None:
    """Fail if anything was left out, so that a scheduled job cannot take it for a success."""
    if left_out:
        raise click.ClickException(f"damaged, and so left out: {'; '.join(left_out)}")


@contextmanager
def startup_errors() -> Iterator[None]:
    from fourfold_server.errors import StartupError

    try:
        yield
    except StartupError as error:
        raise click.ClickException(str(error)) from error
