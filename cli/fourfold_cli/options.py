"""Options that several commands share. Each group reaches its command as one argument."""

import functools
import logging
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from fourfold import Client, messages
from fourfold.v1 import metrics_pb2 as pb
from fourfold.values import DURATION

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
SHARE = click.FloatRange(0, 1)
OUTCOMES = {
    "fp": "flagging a negative",
    "fn": "missing a positive",
    "tp": "flagging a positive",
    "tn": "passing a negative",
}


def group(argument: str, build: Callable[..., Any], options: Sequence[click.Option]) -> Decorator:
    """Adds the options, and passes the command `argument=build(**their values)` in their place."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**values: Any) -> Any:
            own = {str(option.name): values.pop(str(option.name)) for option in options}
            return command(**values, **{argument: build(**own)})

        run.__dict__["__click_params__"] = [
            *getattr(command, "__click_params__", []),
            *reversed(options),
        ]
        return run

    return decorate


def option(*names: str, **attributes: Any) -> click.Option:
    return click.Option(names, **attributes)


def as_pairs(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    """The callback of a repeated KEY=VALUE option."""
    pairs: dict[str, str] = {}
    for pair in values:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not {param.metavar}")
        if pairs.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given twice")
    return pairs


def _as_filter(
    ctx: click.Context, param: click.Parameter, values: Sequence[str]
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The segment values to keep, from KEY=VALUE, and those to leave out, from KEY!=VALUE."""
    kept, left_out = [], dict[str, list[str]]()
    for pair in values:
        if match := re.fullmatch("([^=]+)!=(.*)", pair, re.DOTALL):
            left_out.setdefault(match[1], []).append(match[2])
        else:
            kept.append(pair)
    return as_pairs(ctx, param, kept), left_out


def pairs(metavar: str = "KEY=VALUE") -> dict[str, Any]:
    return {"multiple": True, "metavar": metavar, "callback": as_pairs}


def given(**values: Any) -> dict[str, Any]:
    """The values that the user gave: not None, False or empty.

    >>> given(threshold=0, beta=None, by=("country",), mature=False)
    {'threshold': 0, 'by': ['country']}
    """
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value is not None and value is not False and value not in ((), {}, [])
    }


def _connect(server: str, **settings: Any) -> Client:
    # The commands say themselves what the client would log.
    logging.getLogger("fourfold").addHandler(logging.NullHandler())
    return click.get_current_context().with_resource(Client(server, **settings))


def from_environment(flag: str) -> dict[str, Any]:
    """The attributes of an option that can also be given as FOURFOLD_<NAME>.

    >>> from_environment("--tls-ca")["envvar"]
    'FOURFOLD_TLS_CA'
    """
    name = "FOURFOLD_" + flag.removeprefix("--").replace("-", "_").upper()
    return {"envvar": name, "show_envvar": True}


def _variable(flag: str, **attributes: Any) -> click.Option:
    return option(flag, **from_environment(flag), **attributes)


# FOURFOLD_TLS_CERT and FOURFOLD_TLS_KEY are the server's, and may be set in the same container.
connection = group(
    "client",
    _connect,
    [
        _variable("--server", default="127.0.0.1:50051", metavar="HOST:PORT", show_default=True),
        _variable("--token", help="A bearer token."),
        _variable("--tls", is_flag=True, help="Use TLS, trusting the usual authorities."),
        _variable("--tls-ca", type=FILE, help="Use TLS, trusting this authority."),
        _variable("--tls-client-cert", type=FILE, help="A certificate, for mutual TLS."),
        _variable("--tls-client-key", type=FILE, help="Its private key."),
        _variable("--plaintext-token", is_flag=True, help="Send the token without TLS."),
        _variable(
            "--timeout",
            type=float,
            default=30.0,
            metavar="SECONDS",
            show_default=True,
            help="How long to wait for an answer.",
        ),
    ],
)


def rows(prefix: str = "", of_answer: bool = True) -> Decorator:
    """Options that choose rows. The command gets `rows` or `PREFIX_rows`, for `select`.

    Those `of_answer` can also say how rows are weighed, and whether they must be mature.
    """
    flag = f"--{prefix}-" if prefix else "--"

    def of_range(name: str, purpose: str, **attributes: Any) -> click.Option:
        purpose = f"The {prefix}'s --{name}." if prefix else purpose
        return option(flag + name, help=purpose, **attributes)

    options = [
        of_range("since", "From a time (UTC unless it says), or 6h ago.", metavar="TIME"),
        of_range("until", "Up to a time, or 1d ago.", metavar="TIME"),
        of_range(
            "where",
            "Only this segment value, or with != any other. Repeatable.",
            multiple=True,
            metavar="KEY=VALUE",
            callback=_as_filter,
        ),
        of_range("version", "Only this version, served or not.", metavar="VERSION"),
    ]
    if of_answer and not prefix:
        options += [
            option("--mature", is_flag=True, help="End the range the monitor's label delay ago."),
            option("--early", is_flag=True, help="Use the labels so far of rows not yet mature."),
            option("--half-life", metavar="SPAN", help="Halve a row's weight with each such age."),
            option("--log-decay", is_flag=True, help="Weigh by 1 / (1 + ln(1 + age in days))."),
        ]

    def build(**values: Any) -> dict[str, Any]:
        own = {name.removeprefix(f"{prefix}_"): value for name, value in values.items()}
        own["where"], own["where_not"] = own["where"]
        return given(**own)

    return group(f"{prefix}_rows" if prefix else "rows", build, options)


def select(monitor: str, rows: dict[str, Any]) -> pb.Selection:
    """The selection that the options of `rows` mean."""
    if DURATION.fullmatch(rows.get("until", "")):
        # `--since 14d --until 7d` is the week before last.
        spans = {
            end: rows[end] for end in ("since", "until") if DURATION.fullmatch(rows.get(end, ""))
        }
        rows = rows | {end: time.time() - messages.parse_duration(s) for end, s in spans.items()}
    return messages.selection(monitor, **rows)


def _costs(**values: float | None) -> dict[str, float]:
    return given(**{name.removeprefix("cost_"): value for name, value in values.items()})


costs = group(
    "costs",
    _costs,
    [
        option(f"--cost-{name}", type=float, metavar="COST", help=f"The cost of {what}.")
        for name, what in OUTCOMES.items()
    ]
    + [
        option(
            f"--cost-{name}-share",
            type=float,
            metavar="SHARE",
            help=f"Adds this share of the row's amount to --cost-{name}.",
        )
        for name in OUTCOMES
    ]
    + [option("--cost-review", type=float, metavar="COST", help="The cost of reviewing a row.")]
    + [
        option(f"--cost-{side}", type=float, metavar="COST", help=f"Regression: each unit {side}.")
        for side in ("over", "under")
    ],
)


def _cost_matrix(cost: Sequence[tuple[str, str, float]], cost_default: float | None) -> Any:
    entries = [dict(zip(("actual", "predicted", "cost"), entry, strict=True)) for entry in cost]
    return given(entries=entries, default_mistake=cost_default)


cost_matrix = group(
    "cost_matrix",
    _cost_matrix,
    [
        option(
            "--cost",
            type=(str, str, float),
            multiple=True,
            metavar="ACTUAL PREDICTED COST",
            help="Multi-class: one cell of the cost matrix. Repeatable.",
        ),
        option(
            "--cost-default", type=float, metavar="COST", help="Any other mistake. [default: 1]"
        ),
    ],
)


def _conditions(
    gate: Sequence[str], min_support: int | None, composite: dict[str, str]
) -> dict[str, Any]:
    if min_support is not None and not gate:
        raise click.UsageError("--min-support applies to --gate; give one")
    parsed = messages.to_message(pb.Monitor, {"gates": list(gate)})
    if min_support is not None:
        for condition in parsed.gates:
            condition.min_support = min_support
    composites = [pb.Composite(name=name, weights=_weights(s)) for name, s in composite.items()]
    return given(gates=list(parsed.gates), composites=composites)


def _weights(formula: str) -> dict[str, float]:
    """Each metric's weight in a composite's formula.

    >>> _weights("0.3*f1 - recall[fraud]")
    {'f1': 0.3, 'recall[fraud]': -1.0}
    """
    # A sign, perhaps a weight and "*", and a metric's name with perhaps a class in brackets.
    term = r"\s*([+-]?)\s*(?:([\d.]+(?:e[+-]?\d+)?)\s*\*)?\s*([A-Za-z_][\w@]*(?:\[[^]]*\])?)\s*"
    weights: dict[str, float] = {}
    terms = list(re.finditer(term, formula))
    if not terms or "".join(t[0] for t in terms) != formula or not all(t[1] for t in terms[1:]):
        raise click.UsageError(f"{formula!r} is not a sum such as 0.3*f1+0.7*recall[fraud]")
    for sign, weight, metric in (t.groups() for t in terms):
        weights[metric] = weights.get(metric, 0) + float(sign + (weight or "1"))
    return weights


conditions = group(
    "conditions",
    _conditions,
    [
        option(
            "--gate", multiple=True, metavar="CONDITION", help='As "f1_macro>=0.6". Repeatable.'
        ),
        option(
            "--min-support",
            type=click.IntRange(min=0),
            metavar="ROWS",
            help="The labelled rows that each --gate needs. [default: 30]",
        ),
        option("--composite", **pairs("NAME=SUM"), help='As "mix=0.3*f1+0.7*recall[fraud]".'),
    ],
)


def _bootstrap(bootstrap: bool, resamples: int | None, seed: int | None) -> pb.Bootstrap | None:
    wanted = bootstrap or resamples is not None or seed is not None
    return pb.Bootstrap(resamples=resamples or 0, seed=seed or 0) if wanted else None


bootstrap = group(
    "bootstrap",
    _bootstrap,
    [
        option("--bootstrap", is_flag=True, help="Intervals by resampling."),
        option("--resamples", type=click.IntRange(min=1), metavar="N", help="[default: 1000]"),
        option("--seed", type=click.IntRange(min=0), metavar="N", help="[default: 0]"),
    ],
)


def _not_json(ctx: click.Context, param: click.Parameter, as_csv: bool) -> bool:
    if as_csv and ctx.params.get("as_json"):
        raise click.UsageError("give --csv or --json, not both")
    return as_csv


monitor = click.argument("monitor")
by = click.option(
    "--by", multiple=True, metavar="KEY", help="Also for each value of a segment key."
)
beta = click.option("--beta", type=float, help="Recall's weight in F-beta. [default: 2]")
class_name = click.option("--class", "class_name", help="Multi-class: this class against the rest.")
pool_versions = click.option(
    "--pool-versions", is_flag=True, help="Take all served versions together, on one scale."
)
points = click.option("--points", type=click.IntRange(min=2), help="The most points on a curve.")
as_json = click.option(
    "--json", "as_json", is_flag=True, is_eager=True, help="Print the whole response as JSON."
)
as_csv = click.option(
    "--csv", "as_csv", is_flag=True, callback=_not_json, help="Print one table, for a spreadsheet."
)
show_all = click.option("--all", "show_all", is_flag=True, help="Leave nothing out of the tables.")
