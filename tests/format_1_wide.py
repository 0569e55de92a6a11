"""How store/format-1-wide.db.gz and its recorded answers were made. Never remake them.

Release 0.1.0 (commit e037263) ran this module, on seeded simulated data. The store has a month of
history for every kind of monitor: minute, hour and day buckets, blocks in numbered shards, an
unfolded journal, waiting ids, early labels and an overflow segment. The answers are those that the
release then gave on a copy, at each stage: as opened, after upkeep, after the rows that the history
left out, and after upkeep again.
"""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
from google.protobuf.json_format import MessageToDict, ParseDict

import support
from format_1 import Clock
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from operations.rig import fetch

STORE = Path(__file__).with_name("store") / "format-1-wide.db.gz"
ANSWERS = STORE.with_name("format-1-wide.json.gz")

MINUTE, HOUR, DAY = 60, 3_600, 86_400
# Just before a midnight, so that upkeep a few minutes later rolls up both an hour and a day.
END = 20_834 * DAY - 5 * MINUTE
BUSY_DAY = END - 20 * DAY - 12 * HOUR  # Enough rows in one bucket to be spread over shards.


def ask(server, stub, method, request):
    """An answer as JSON. Gauges and findings become maps, which later versions may add to."""
    if method == "metrics":
        lines = fetch(f"{server.http_url}/metrics").text.splitlines()
        samples = (line.rpartition(" ") for line in lines if 'monitor="' in line)
        return {series: float(value) for series, _, value in samples}
    try:
        response = getattr(stub, method)(ParseDict(request, getattr(pb, f"{method}Request")()))
    except grpc.RpcError as error:
        return {"error": error.code().name}
    answer = MessageToDict(response, always_print_fields_with_no_presence=True)
    if "findings" in answer:
        answer["findings"] = {finding["text"]: finding["code"] for finding in answer["findings"]}
    return answer


def _timestamp(seconds):
    return f"{np.datetime64(seconds, 's')}Z"


def _text(values):
    distinct, indices = np.unique(np.asarray(values, str), return_inverse=True)
    return {"values": distinct.tolist(), "indices": indices.tolist()}


MONITORS = {
    "payments": {
        "threshold": 0.4,
        "costs": {"fp": 2, "fn": 5, "fn_share": 0.5},
        "label_delay": f"{DAY}s",
        "gates": [{"metric": "roc_auc", "at_least": 0.7}, {"metric": "psi", "at_most": 0.001}],
        "composites": [{"name": "blend", "weights": {"f1": 0.25, "recall[1]": 0.75}}],
        "reference": {"until": _timestamp(END - 10 * DAY)},
    },
    "chargebacks": {
        "classes": ["fine", "fraud"],
        "positive": "fraud",
        "max_bins": 512,
        "max_segments": 40,
        "silence": {"after": f"{3 * DAY}s", "label": "fine"},
        "id_retention": f"{2 * DAY + 5 * MINUTE}s",  # Some ids expire in the first upkeep.
    },
    "topics": {
        "classes": ["art", "law", "sport", "tech"],
        "cost_matrix": {"entries": [{"actual": "law", "predicted": "art", "cost": 7}]},
        "gates": [{"metric": "recall[law]", "at_least": 0.9}],
        "reference": {"where": {"region": "r0"}},
    },
    "routes": {"classes": ["air", "rail", "sea"]},  # Decisions alone, with no scores.
    "search": {
        "ranking": {"cutoffs": [1, 3, 10], "gains": {"click": 1, "buy": 3}},
        "gates": [{"metric": "ndcg@3", "at_least": 0.2}],
    },
}
CLASSES = {name: settings.get("classes", ["0", "1"]) for name, settings in MONITORS.items()}
# For each monitor: its shops in each of four regions, and its rows on the busy day.
SIZES = {
    "payments": (60, 80_000),
    "chargebacks": (12, 40_000),
    "topics": (10, 20_000),
    "routes": (3, 500),
    "search": (150, 6_000),
}
ITEMS = 12


class Traffic:
    """Simulated batches for one monitor, numbered by one producer."""

    def __init__(self, name, seed):
        self.name, self._random, self._sequence = name, np.random.default_rng(seed), 0

    def _batch(self, **rows):
        self._sequence += 1
        head = {"monitor": self.name, "producer": "simulation", "sequence": self._sequence}
        return {"batch": head | rows}

    def rows(self, times, ids=(), segmented=True):
        """Rows with ids wait for their labels. The others bring their own."""
        size, common = len(times), {"times": times.tolist(), "ids": list(ids)}
        if segmented:
            regions = [f"r{n}" for n in self._random.integers(4, size=size)]
            shops = [f"s{n}" for n in self._random.integers(SIZES[self.name][0], size=size)]
            common["segments"] = [
                {"name": "region", "column": _text(regions)},
                {"name": "shop", "column": _text(shops)},
            ]
        if self.name == "search":
            return self._batch(lists=common | self._lists(size, judged=not ids))
        return self._batch(predictions=common | self._predictions(size, labelled=not ids))

    def _lists(self, size, judged):
        lengths = self._random.integers(3, ITEMS + 1, size)
        ranks = np.concatenate([np.arange(length) for length in lengths])
        columns = {"lengths": lengths.tolist(), "items": _text([f"i{rank}" for rank in ranks])}
        if judged:
            columns["relevance"] = self._random.binomial(3, 0.3 / (1 + ranks)).tolist()
        return columns

    def _predictions(self, size, labelled):
        random, classes = self._random, np.array(CLASSES[self.name])
        chances = random.dirichlet(np.ones(len(classes)), size)
        actual = (random.random((size, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
        scores = np.round(chances * 250) / 250  # Few distinct scores keep the file small.
        columns = {"labels": _text(classes[actual])} if labelled else {}
        if self.name == "routes":
            return columns | {"predicted": _text(classes[chances.argmax(axis=1)])}
        if self.name == "chargebacks":
            return columns | {"scores": chances[:, 1].tolist()}  # More than it has bins for.
        columns["weights"] = random.choice([0.5, 1, 2], size, p=[0.05, 0.9, 0.05]).tolist()
        if self.name == "topics":
            by_class = zip(classes.tolist(), scores.T.tolist(), strict=True)
            return columns | {"class_scores": [{"name": n, "scores": s} for n, s in by_class]}
        return columns | {
            "scores": scores[:, 1].tolist(),
            "amounts": random.choice([10, 250], size, p=[0.9, 0.1]).tolist(),
            "groups": _text(random.integers(5, size=size)),
        }

    def labels(self, ids):
        if self.name == "search":
            items = _text([f"i{n}" for n in self._random.integers(ITEMS, size=len(ids))])
            events = _text(self._random.choice(["click", "buy"], len(ids)))
            return self._batch(judgements={"ids": ids, "items": items, "events": events})
        labels = _text(self._random.choice(CLASSES[self.name], len(ids)))
        return self._batch(labels={"ids": ids, "labels": labels})

    def retractions(self, ids):
        if self.name == "search":
            items = _text(["i0"] * len(ids))
            return self._batch(judgements={"ids": ids, "items": items, "retract": True})
        return self._batch(labels={"ids": ids, "retract": True})

    def times(self, end, span, size):
        return np.round(end - self._random.uniform(0, span, size))


def _ids(prefix, count):
    return [f"{prefix}-{number}" for number in range(count)]


OLD, RECENT, LATEST, EARLY = _ids("old", 150), _ids("recent", 150), _ids("new", 90), _ids("e", 40)


def _history(traffic):
    """A monitor's batches, by the time at which they are sent. Upkeep runs before each time."""
    t, busy = traffic, SIZES[traffic.name][1]
    last_hours = t.rows(t.times(END, 5 * HOUR, len(LATEST)), LATEST)
    last_hours["batch"]["dropped"] = 17
    return {
        BUSY_DAY: [t.rows(t.times(BUSY_DAY, MINUTE, busy))],
        BUSY_DAY + HOUR: [t.rows(t.times(BUSY_DAY, 10 * DAY, 500))],
        END - 2 * DAY: [
            t.rows(t.times(END - 2 * DAY, 18 * DAY, 600)),
            t.rows(t.times(END - 2 * DAY, 18 * DAY, 200), segmented=False),
            t.rows(t.times(BUSY_DAY, HOUR, len(OLD)), OLD),
            t.labels(EARLY[:20]),
        ],
        END - HOUR: [
            t.rows(t.times(END - HOUR, 2 * DAY, 300)),
            t.rows(t.times(END - HOUR, 8 * DAY, len(RECENT)), RECENT),
            t.labels(OLD[:50] + RECENT[:50]),
        ],
        END: [
            last_hours,
            t.labels(OLD[40:80] + LATEST[:30] + EARLY[20:]),
            t.retractions(RECENT[:10]),
            t.labels([LATEST[30], ""]),  # A label without an id is rejected.
        ],
    }


def _left_out(traffic, history):
    """Resends, a number reused for other rows, duplicates, and all that the ids wait for."""
    t, first = traffic, history[END][0]
    return [
        *history[END],
        history[END - HOUR][-1],
        {"batch": history[END][1]["batch"] | {"sequence": first["batch"]["sequence"]}},
        t.rows(t.times(END, HOUR, 20), RECENT[:20]),
        t.labels(OLD[70:] + RECENT[40:] + LATEST[20:]),
        t.retractions(OLD[:20] + LATEST[:5]),
        t.rows(t.times(END, DAY, len(EARLY)), EARLY),
    ]


def _questions(name):
    def rows(**fields):
        return {"selection": {"monitor": name, **fields}}

    shop, region = {"region": "r2", "shop": "s1"}, {"region": "r1"}
    metric = {"search": "ndcg@3", "routes": "accuracy", "topics": "roc_auc_macro"}
    brief = {"slice_metrics": [metric.get(name, "roc_auc")]}
    seeded = {"bootstrap": {"resamples": 100, "seed": 7}}
    busy_day = {"since": _timestamp(BUSY_DAY - HOUR), "until": _timestamp(BUSY_DAY + HOUR)}
    reports = [
        rows(),
        rows(where=shop) | seeded,
        rows(where={"shop": ""}),
        rows(where=region, **busy_day),
        rows() | {"by": ["region", "shop"]} | brief,
        rows(mature=True) | {"by": ["region"], "every": f"{7 * DAY}s"} | brief,
        rows() | {"every": f"{DAY}s"} | brief,
        rows(last=f"{5 * HOUR}s") | {"every": f"{10 * MINUTE}s"} | brief,
        rows(half_life=f"{5 * DAY}s", where=region),
        rows(log_decay=True),
    ]
    reports += {
        "payments": [
            rows(where=region)
            | {"threshold": 0.7, "costs": {"fp_share": 0.1, "tp": -3}, "beta": 0.5}
            | {"group_weighting": "GROUP_WEIGHTING_POSITIVES"}
            | {"reference": {"monitor": name, "where": shop}},
        ],
        "chargebacks": [rows(where={"shop": "(overflow)"})],
        "topics": [rows(where=region) | {"cost_matrix": {"default_mistake": 3}}],
    }.get(name, [])
    sides = {
        "baseline": rows(where=region)["selection"],
        "candidate": rows(where=shop)["selection"],
    }
    yield "GetMonitor", {"name": name}
    yield from (("GetReport", request) for request in reports)
    yield "Compare", sides | seeded | {"metrics": brief["slice_metrics"]}
    if name in ("payments", "chargebacks", "topics"):
        curve = {"points": 12} | ({"class_name": "law"} if name == "topics" else {})
        costs = {"costs": {"fp": 1, "fn": 4}}
        yield "GetCurves", rows() | curve | {"by": ["region"]}
        yield "GetThreshold", rows() | curve | costs | {"by": ["region"]}
        limits = {"constraints": {"max_flag_rate": 0.3}}
        yield "GetThreshold", rows(where=shop) | curve | costs | limits | seeded


def _single_segments(name):
    """A filter on one segment reads one shard, so it finds nothing if that shard is miscomputed."""
    for shop in ("s0", "s2", "s3"):
        for regions in (("r0", "r1"), ("r2", "r3")):
            baseline, candidate = (
                {"monitor": name, "where": {"region": region, "shop": shop}} for region in regions
            )
            metric = "mrr" if name == "search" else "accuracy"
            request = {"baseline": baseline, "candidate": candidate, "metrics": [metric]}
            yield "Compare", request


def _fill(store, histories):
    clock = Clock()
    clock.now = BUSY_DAY
    with LocalServer(store, clock=clock) as server:
        stub = support.stub_for(server.address)
        for name, settings in MONITORS.items():
            gauges = {"windows": ["24h", "all"], "segments": ["region"], "max_series": 20_000}
            monitor = {"name": name, "gauges": gauges, **settings}
            assert "error" not in ask(server, stub, "ApplyMonitor", {"monitor": monitor})
        for clock.now in histories[0]:
            server.run_upkeep()
            for request in (request for history in histories for request in history[clock.now]):
                assert "error" not in ask(server, stub, "Send", request)


def _stages(left_out):
    questions = [question for name in MONITORS for question in _questions(name)]
    questions += [("ListMonitors", {}), ("metrics", {})]
    singles = [question for name in MONITORS for question in _single_segments(name)]
    sends = [("Send", request) for request in left_out]
    return [
        ("as opened", END, False, questions + singles),
        ("after upkeep", END + 11 * MINUTE, True, questions),
        ("after the rows left out", END + 11 * MINUTE, False, sends + questions),
        ("after upkeep again", END + 22 * MINUTE, True, questions[-2:] + singles),
    ]


def save(fill, stages, store_path, answers_path):
    """Fill a store, make each stage's calls on a copy, and write both to files that are new."""
    with TemporaryDirectory() as folder:
        fill(store := Path(folder, "store.db"))
        with closing(sqlite3.connect(store)) as connection:
            connection.execute("VACUUM")
        answers = json.dumps(list(_record(shutil.copy(store, Path(folder, "copy.db")), stages)))
        for path, data in ((store_path, store.read_bytes()), (answers_path, answers.encode())):
            with path.open("xb") as file:
                file.write(gzip.compress(data, mtime=0))


def _record(store, stages):
    clock = Clock()
    clock.now = END
    with LocalServer(store, clock=clock) as server:
        stub = support.stub_for(server.address)
        for name, clock.now, upkeep, requests in stages:
            if upkeep:
                server.run_upkeep()
            calls = [[*request, ask(server, stub, *request)] for request in requests]
            assert not [call for call in calls if call[0] != "Send" and "error" in call[2]]
            yield {"name": name, "time": clock.now, "upkeep": upkeep, "calls": calls}


def make():
    traffic = [Traffic(name, seed) for seed, name in enumerate(MONITORS)]
    histories = [_history(each) for each in traffic]
    left_out = [
        batch for pair in zip(traffic, histories, strict=True) for batch in _left_out(*pair)
    ]
    save(lambda store: _fill(store, histories), _stages(left_out), STORE, ANSWERS)


if __name__ == "__main__":
    make()
