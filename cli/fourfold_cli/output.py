"""Exit codes, and output that needs no tables."""

from enum import IntEnum

import click
from google.protobuf.message import Message


class Exit(IntEnum):
    """A failed gate and an unreachable server must not look alike to a release script."""

    OK = 0
    FAILED = 1
    ERROR = 2
    TOO_LITTLE_DATA = 3
    INTERRUPTED = 130


def printable(content: str) -> str:
    """Spells out control characters, so that a name cannot move the cursor or reverse a line."""
    if content.isprintable():
        return content
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in content)


def print_json(message: Message, one_line: bool = False) -> None:
    from google.protobuf.json_format import MessageToJson

    click.echo(
        MessageToJson(
            message,
            preserving_proto_field_name=True,
            always_print_fields_with_no_presence=True,
            indent=None if one_line else 2,
            sort_keys=True,
        )
    )
