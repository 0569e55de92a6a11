"""The entry point of the `fourfold` command."""

from importlib import import_module

import click

# Command name to module. Importing on demand keeps NumPy and the server out of quick commands.
MODULES = {"serve": "serve"}


class Commands(click.Group):
    """Finds each command in its module."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = import_module(f"fourfold_cli.commands.{MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fourfold")
def main() -> None:
    """Live model metrics and cost-optimal thresholds."""
