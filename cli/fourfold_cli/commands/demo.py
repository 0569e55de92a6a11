"""`fourfold demo`."""

import click


@click.command()
@click.option(
    "--stay/--no-stay",
    default=None,
    help="Keep serving and sending until Ctrl-C. [default: in a terminal]",
)
def demo(stay: bool | None) -> None:
    """See it all work on simulated traffic."""
    from fourfold_cli.demo.tour import run

    run(stay)
