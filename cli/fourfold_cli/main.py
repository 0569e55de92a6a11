"""The entry point of the `fourfold` command."""

import os
from importlib import import_module
from typing import Any

import click

from fourfold_cli.output import Exit, printable

# Command name to module. Importing on demand keeps NumPy and the server out of quick commands.
MODULES = {
    "demo": "demo",
    "serve": "serve",
    "send": "send",
    "label": "send",
    "consume": "consume",
    "report": "report",
    "check": "report",
    "threshold": "threshold",
    "compare": "compare",
    "curves": "curves",
    "lookup": "mend",
    "remove": "mend",
    "monitor": "monitor",
    "backup": "serve",
    "restore": "serve",
}


class Commands(click.Group):
    """Finds each command in its module, and turns whatever goes wrong into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = import_module(f"fourfold_cli.commands.{MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # gRPC's own log lines would bury ours. It reads this as it is imported.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        from fourfold import Error

        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError, BrokenPipeError:
            raise
        except KeyboardInterrupt:
            ctx.exit(Exit.INTERRUPTED)
        except (click.ClickException, Error, ValueError, OSError) as error:
            message = error.format_message() if isinstance(error, click.ClickException) else error
            click.echo(f"Error: {printable(' '.join(str(message).splitlines()))}", err=True)
            ctx.exit(Exit.ERROR)


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="fourfold")
def main() -> None:
    """Live model metrics and cost-optimal thresholds. Start with `fourfold demo`."""
