"""Fails if source outside `tasks/` and the command's views tests a monitor's kind."""

import re
import sys
from pathlib import Path

ALLOWED = ("tasks", "views", "v1", "vendor")
NAMING_A_KIND = re.compile(
    r"""
      \bKIND_[A-Z]+
    | ["'](binary|multi-?class)["'] | ==\ *["']ranking["']  # "ranking" is also a setting.
    | \btasks\.(binary|multiclass|ranking|classifier|undecided)\b
    | (?<!dtype)\.kind\ *([=!]==?|[<>]=?|in)\ *[({]?[1-9]
    | \btask\.(name|contents|row_name)\ *(==|!=|in)\ *["'(]
    """,
    re.VERBOSE,
)


def offences(root):
    for folder in ("client/fourfold", "cli", "server"):
        for path in sorted(Path(root, folder).rglob("*")):
            place = path.relative_to(root)
            # The dashboard has a folder of views too, and must ask the server.
            exempt = set(ALLOWED) - ({"views"} if folder == "server" else set())
            if path.suffix in (".py", ".js") and not exempt & set(place.parts):
                for number, line in enumerate(path.read_text().splitlines(), 1):
                    if NAMING_A_KIND.search(line):
                        yield f"{place}:{number}: {line.strip()}"


if __name__ == "__main__":
    if found := list(offences(sys.argv[1] if len(sys.argv) > 1 else ".")):
        sys.exit("\n".join(["Ask the monitor's task in place of testing its kind:", *found]))
