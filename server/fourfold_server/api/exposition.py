"""Prometheus's text format.

prometheus_client could write it, but checks every label, at many times the cost.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from fourfold_server.answers.gauge_names import MEANINGS
from fourfold_server.answers.gauges import AnySeries

type Lines = dict[str, str]  # By the name of their series.

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def lines_of(series: Sequence[AnySeries]) -> Lines:
    r"""The series as text, without their headers.

    >>> lines_of([("monitor_up", {"monitor": "m"}, 1)])
    {'monitor_up': 'fourfold_monitor_up{monitor="m"} 1.0\n'}
    """
    written: dict[int, str] = {}  # By `id`, since many series share one object.
    families = defaultdict(list)
    for name, labels, value in series:
        if (text := written.get(id(labels))) is None:
            pairs = ",".join(map(_label, labels.items()))
            text = written[id(labels)] = pairs and f"{{{pairs}}}"
        families[name].append(f"fourfold_{name}{text} {float(value)!r}\n")
    return {name: "".join(lines) for name, lines in families.items()}


@lru_cache(maxsize=1_024)
def _label(pair: tuple[str, str]) -> str:
    name, value = pair
    return f'{name}="{value.translate(_ESCAPES)}"'


def exposition(parts: Iterable[Lines]) -> bytes:
    """All the lines, with those of one name together under its header."""
    families = defaultdict(list)
    for lines in parts:
        for name, text in lines.items():
            families[name].append(text)
    return "".join(_header(name) + "".join(texts) for name, texts in families.items()).encode()


def _header(name: str) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP fourfold_{name} {MEANINGS[name]}\n# TYPE fourfold_{name} {kind}\n"
