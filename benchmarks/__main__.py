"""Run the benchmarks, or those named on the command line, and print one table."""

import importlib
import sys

from rich import box
from rich.console import Console
from rich.table import Table

SUITES = ["bulk", "segments", "classes", "messages", "crowds", "ids", "many_ids", "history"]
SUITES += ["restart", "mending", "decisions", "ranking", "tasks", "postgres", "files", "kafka"]
SUITES += ["scale"]


def main(names):
    if unknown := set(names) - set(SUITES):
        sys.exit(f"no benchmark named {', '.join(unknown)}; there are {', '.join(SUITES)}")
    table = Table("Measure", "fourfold", "Beside", "Target", "Met", box=box.MARKDOWN)
    for name in names or SUITES:
        for row in importlib.import_module(f"benchmarks.{name}").run():
            print(" | ".join(row), file=sys.stderr, flush=True)
            table.add_row(*row)
    Console(width=220, markup=False).print(table)


main(sys.argv[1:])
