"""Simulated payments whose true metrics and least cost are known, and ways for labels to come.

`python -m advice.world SEEDS [ROWS [PART OF A CASE'S NAME]]` prints how the advice fares in each.
"""

import sys
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import norm

import fourfold
import support
from fourfold_server import LocalServer

DAY = 86_400
CENTRE, SPREAD = -5.5, 2.0  # Of the log odds of fraud. About 2% of payments are fraud.
COSTS = {"fp": 5, "fn": 100}
SILENCE = {"after": "30d", "label": 0}
METRICS = ("roc_auc", "average_precision", "recall", "precision", "expected_cost", "prevalence")

_CHANCE = expit(norm.ppf((np.arange(200_000) + 0.5) / 200_000, CENTRE, SPREAD))


def truth(threshold, let_through=0.0):
    """The metrics of blocking from a chance of fraud up, but for a share that is let through."""
    flagged = (threshold <= _CHANCE) * (1 - let_through)
    tp, fp, positives = flagged @ _CHANCE, flagged @ (1 - _CHANCE), _CHANCE.sum()
    above = np.cumsum(_CHANCE[::-1])[::-1]
    return {
        "roc_auc": (1 - _CHANCE) @ (above - _CHANCE / 2) / positives / (1 - _CHANCE).sum(),
        "average_precision": _CHANCE @ (above / np.arange(len(_CHANCE), 0, -1)) / positives,
        "recall": tp / positives,
        "precision": tp / (tp + fp),
        "expected_cost": (COSTS["fp"] * fp + COSTS["fn"] * (positives - tp)) / len(_CHANCE),
        "prevalence": positives / len(_CHANCE),
    }


def cost(threshold):
    flagged = threshold <= _CHANCE
    return np.where(flagged, COSTS["fp"] * (1 - _CHANCE), COSTS["fn"] * _CHANCE).mean()


LEAST_COST = cost(COSTS["fp"] / (COSTS["fp"] + COSTS["fn"]))


class Case(NamedTuple):
    """How labels come. `sample` is the share of the hidden rows that is observed all the same."""

    labels: str = "all"  # Or "half", "positives first" or "positives only".
    hidden: str | None = None
    sample: float = 0.0
    settings: dict = {}  # noqa: RUF012
    rescaled: bool = False


SILENT = {"labels": "positives only", "settings": {"silence": SILENCE}}
SOUND = {
    "all labels": Case(),
    "half of the labels, at random": Case("half"),
    "positives first, with a label delay": Case("positives first", settings={"label_delay": "30d"}),
    "silence": Case(**SILENT),
    "a change of scale": Case(rescaled=True),
}
SAMPLED = {
    "blocked, with a hold-out": Case(hidden="flagged", sample=0.05),
    "blocked, with a hold-out and silence": Case(hidden="flagged", sample=0.05, **SILENT),
    "reviewed, with an audit": Case(hidden="passed", sample=0.05),
    "reviewed, with an audit and silence": Case(hidden="passed", sample=0.05, **SILENT),
}
UNSOUND = {
    "positives first": Case("positives first"),
    "positives only": Case("positives only"),
    "blocked": Case(hidden="flagged"),
    "blocked, with silence": Case(hidden="flagged", **SILENT),
    "reviewed": Case(hidden="passed"),
    "reviewed, with silence": Case(hidden="passed", **SILENT),
    **SAMPLED,
}


def declared(case):
    return case._replace(settings=case.settings | {"unobserved": case.hidden})


def run(client, case, seed, rows=200_000, threshold=0.1):
    """A monitor that has been sent 90 days of payments."""
    random = np.random.default_rng(seed)
    chance = expit(random.normal(CENTRE, SPREAD, rows))
    fraud, age = random.random(rows) < chance, random.uniform(0, 90, rows)
    flagged, sampled = chance >= threshold, random.random(rows) < case.sample
    known = {
        "all": np.ones(rows, bool),
        "half": random.random(rows) < 0.5,
        "positives first": fraud | (age > 29) if case.settings else fraud | (age > 60),
        "positives only": fraud,
    }[case.labels]
    if case.hidden == "flagged":
        flagged &= ~sampled
        known = known & ~flagged
    elif case.hidden == "passed":
        known = known & flagged | sampled  # An auditor labels every row that is drawn.
    name = support.unique_name()
    client.apply_monitor(name, threshold=threshold, costs=COSTS, **case.settings)
    columns = {
        "scores": chance,
        "labels": np.where(known, fraud, np.nan),
        "times": time.time() - DAY * (age // 30 * 30 + 15 if case.labels == "all" else age),
    }
    if case.hidden == "flagged" and case.sample:
        columns["predicted"] = flagged.astype(int)
    if not case.rescaled:
        client.monitor(name).send(**columns)
        return client.monitor(name)
    for version, own, scale in (("1", age >= 60, 1), ("2", age < 60, 1_000)):
        part = {key: column[own] for key, column in columns.items()}
        handle = client.monitor(name, version=version, threshold=threshold * scale)
        handle.send(**part | {"scores": part["scores"] * scale})
    return client.monitor(name)


def excess_cost(monitor, case):
    """How much more the advised threshold truly costs than the best one, or why there is none."""
    try:
        best = monitor.threshold().best.threshold
    except fourfold.Error as error:
        return str(error)
    return cost(best / 1_000 if case.rescaled else best) / LEAST_COST - 1


def covered(monitor, case, threshold=0.1):
    """For each metric that has a value, whether its interval holds the truth."""
    report = monitor.report()
    true = truth(threshold, case.sample if case.hidden == "flagged" else 0)
    spans = {name: span for name in METRICS if (span := report.interval(name))}
    return {name: low <= true[name] <= high for name, (low, high) in spans.items()}


def main(seeds, rows=200_000, only=""):
    cases = SOUND | UNSOUND
    cases |= {f"{name}, declared": declared(c) for name, c in UNSOUND.items() if c.hidden}
    with LocalServer() as server, fourfold.Client(server.address) as client:
        for threshold in (0.02, 0.1):
            print(f"\nWith a threshold of {threshold} in use; the best is 0.048.")
            for name, case in cases.items():
                if only not in name:
                    continue
                excess, hits = [], defaultdict(list)
                for seed in range(seeds):
                    monitor = run(client, case, seed, rows, threshold)
                    excess.append(excess_cost(monitor, case))
                    for metric, hit in covered(monitor, case, threshold).items():
                        hits[metric].append(hit)
                    client.delete_monitor(monitor.name)
                given = [each for each in excess if not isinstance(each, str)]
                costs = f"median {np.median(given):.1%}, worst {max(given):.1%}" if given else "-"
                shares = " ".join(f"{k[:6]} {sum(v)}/{len(v)}" for k, v in hits.items())
                print(f"{name}: {seeds - len(given)} declined; {costs}; {shares}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), *sys.argv[3:])
