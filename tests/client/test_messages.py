"""Plain Python values become messages."""

from datetime import UTC, datetime, timedelta

import pytest

from fourfold import InvalidInput
from fourfold.messages import parse_duration, selection, to_message
from fourfold.v1 import metrics_pb2 as pb

MARCH = 1772323200  # 2026-03-01T00:00:00Z


@pytest.mark.parametrize(
    ("text", "seconds"), [("250ms", 0.25), ("90s", 90), ("1h30m", 5400), ("1.5d", 129600)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "6", "h", "-1h", "6 hours", "1M"])
def test_what_is_not_a_duration(text):
    with pytest.raises(InvalidInput, match="not a duration"):
        parse_duration(text)


def test_monitor_settings():
    settings = {
        "kind": "multiclass",
        "classes": [0, 1.0, True, "007"],
        "threshold": 0,
        "positive": None,
        "label_delay": "30d",
        "id_retention": timedelta(hours=1),
        "silence": {"after": 60, "label": 0},
        "gates": ["recall[a>=b] >= 0.6", {"metric": "log_loss", "at_most": 1, "min_support": 5}],
        "cost_matrix": {0: {1: 5}, "default_mistake": 2},
        "composites": {"mix": {"f1": 0.3}},
        "reference": "offline",
        "gauges": {"windows": "1h"},
    }
    assert to_message(pb.Monitor, settings) == pb.Monitor(
        kind=pb.KIND_MULTICLASS,
        classes=["0", "1", "true", "007"],
        threshold=0,
        label_delay={"seconds": 30 * 86400},
        id_retention={"seconds": 3600},
        silence={"after": {"seconds": 60}, "label": "0"},
        gates=[
            {"metric": "recall[a>=b]", "at_least": 0.6},
            {"metric": "log_loss", "at_most": 1, "min_support": 5},
        ],
        cost_matrix={
            "entries": [{"actual": "0", "predicted": "1", "cost": 5}],
            "default_mistake": 2,
        },
        composites=[{"name": "mix", "weights": {"f1": 0.3}}],
        reference={"monitor": "offline"},
        gauges={"windows": ["1h"]},
    )


@pytest.mark.parametrize(
    "since", [MARCH, "2026-03-01", "2026-03-01T01:00+01:00", datetime(2026, 3, 1, tzinfo=UTC)]
)
def test_since_as_a_time(since):
    assert selection("m", since) == pb.Selection(monitor="m", since={"seconds": MARCH})


@pytest.mark.parametrize("since", ["6h", timedelta(hours=6)])
def test_since_as_a_duration(since):
    expected = pb.Selection(monitor="m", last={"seconds": 21600}, where={"version": "2"})
    assert selection("m", since, where={"version": 2}) == expected


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"treshold": 1}, "'treshold'; did you mean 'threshold'"),
        ({"silence": {"zzz": 1}}, "'silence.zzz'; the keys are after, label"),
        ({"kind": "tree"}, "kind: 'tree' is not one of binary, multiclass, ranking"),
        ({"gates": ["f1 is good"]}, "gates: .* not a gate"),
        ({"max_bins": -1}, "max_bins: "),
        ({"costs": 3}, "costs: expected a mapping"),
        ({"label_delay": -1}, "label_delay: .* negative"),
        ({"ranking": {"exponential_gain": "no"}}, "ranking.exponential_gain: expected true"),
        ({"reference": {"half_life": "1d", "log_decay": True}}, "not both"),
        ({"reference": {"since": "03/01/2026"}}, "reference.since: .* not a time"),
    ],
)
def test_errors_name_the_key(settings, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        to_message(pb.Monitor, settings)
