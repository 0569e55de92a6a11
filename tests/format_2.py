"""How store/format-2.db.gz and its recorded answers were made. Never remake them.

Release 0.2.0 ran this module, on seeded simulated data. The store has what format 1 could not hold:
versions and their pairs, multi-label and regression monitors, a class that was added, positions, a
removal, runs of ids and bundles. The answers are those that the release then gave on a copy: as
opened, and after upkeep and late labels.
"""

from pathlib import Path

import numpy as np

import fourfold
from format_1 import Clock
from format_1_wide import DAY, END, HOUR, save
from fourfold_server import LocalServer

STORE = Path(__file__).with_name("store") / "format-2.db.gz"
ANSWERS = STORE.with_name("format-2.json.gz")

ROWS = 300
TAGS = ["spam", "abuse", "scam"]
MONITORS = {
    "payments": {"threshold": 0.4},
    "posts": {"kind": "multilabel"},
    "arrivals": {"kind": "regression"},
    "search": {"kind": "ranking"},
}
WAITING = [f"0-{number}" for number in range(ROWS // 2, ROWS)]
LATE_LABELS = {"ids": WAITING, "labels": {"values": ["0", "1"], "indices": [0, 0, 1] * 50}}


def _send_round(client, number, now):
    """Rows of the last 40 days for each monitor. Half of the payments wait for their labels."""
    random = np.random.default_rng(number)
    ids = [f"{number}-{row}" for row in range(ROWS)]
    placed = {
        "ids": ids,
        "times": np.round(now - 40 * DAY * random.random(ROWS) ** 3),
        "segments": {"shop": random.integers(3, size=ROWS)},
    }
    chances = random.random((ROWS, len(TAGS))).round(2)
    truth = random.random(chances.shape) < chances
    client.monitor("payments", version="1").send(chances[:, 0], **placed)
    client.monitor("payments", version="2", shadow=True).send(chances[:, :2].mean(1), **placed)
    half = ROWS // 2
    client.monitor("payments").send_labels(ids[:half], truth[:half, 0], times=[now] * half)
    tags = 2 + bool(number)  # The last is added later.
    scores = dict(zip(TAGS[:tags], chances.T, strict=False))
    client.monitor("posts").send(class_scores=scores, labels=truth[:, :tags], **placed)
    arrivals = client.monitor("arrivals").commit({"log": (number * ROWS, (number + 1) * ROWS)})
    arrivals.send(100 * chances[:, 0], 90 * chances[:, 0] + 20 * chances[:, 1], **placed)
    client.monitor("search").send_lists([TAGS] * ROWS, truth * 1, scores=chances, **placed)


def _fill(store):
    clock = Clock()
    clock.now = END - 2 * DAY
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        for name, settings in MONITORS.items():
            client.apply_monitor(name, **settings)
        for number, clock.now in enumerate([END - 2 * DAY, END - HOUR, END]):
            server.run_upkeep()
            _send_round(client, number, clock.now)
        client.monitor("payments").remove(where={"shop": 2}, until=END - 9 * DAY, confirm=True)


def _questions():
    for name in MONITORS:
        rows = {"selection": {"monitor": name}}
        yield "GetMonitor", {"name": name}
        yield "GetReport", rows | {"by": ["shop"]}
        yield "GetReport", rows | {"every": f"{7 * DAY}s"}
        yield from (("Lookup", {"monitor": name, "id": each}) for each in (WAITING[0], "2-0"))
    champion, challenger = ({"monitor": "payments", "version": version} for version in "12")
    yield "Compare", {"baseline": champion, "candidate": challenger}
    yield "GetThreshold", {"selection": challenger, "costs": {"fp": 1, "fn": 4}, "points": 12}
    yield "GetPositions", {"monitor": "arrivals"}


def make():
    late = ("Send", {"batch": {"monitor": "payments", "labels": LATE_LABELS}})
    stages = [
        ("as opened", END, False, [*_questions()]),
        ("a day later", END + DAY, True, [late, *_questions()]),
    ]
    save(_fill, stages, STORE, ANSWERS)


if __name__ == "__main__":
    make()
