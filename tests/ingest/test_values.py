"""A value means the same however it was spelt or typed."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fourfold_server.ids import canonical_id, canonical_ids
from support import unique_name

UUID = uuid.UUID("123e4567-e89b-12d3-a456-426614174000")
SAME = {
    100_000: [1e5, "100000.0", " 100000 ", "1e+05", "1.00000E+05", "1.0E5", Decimal("100000.00")],
    1001: ["100\N{FULLWIDTH DIGIT ONE}"],
    UUID: [str(UUID).upper(), UUID.hex, f"{{{UUID}}}", UUID.urn, UUID.bytes],
}


@pytest.fixture
def monitor(shared_client):
    return shared_client.monitor(unique_name())


@pytest.mark.parametrize("id_", SAME)
def test_one_id_however_it_is_spelt(monitor, id_):
    spellings = [id_, *SAME[id_]]
    assert monitor.send([0.9] * len(spellings), ids=spellings).duplicates == len(spellings) - 1
    for turn, spelling in enumerate(spellings):
        monitor.send_labels([spelling], [turn % 2])
        assert list(monitor.lookup(id_).label.classes) == [str(turn % 2)]
    assert monitor.remove(ids=spellings[-2:], confirm=True).predictions == 1


def test_other_ids_stay_apart(monitor):
    ids = ["7", "007", "7.5", "7.50", "70e0", "7e1", "70", "tx-a", "TX-A", 2**53, 2**53 + 1]
    ids += ["12345", "12.345", "12,345", "12 345", "1100", "1.100", "11.0", "11.00", "11,0"]
    ids += ["10.100.100.100", "10100100100", "12", "12.000"]
    result = monitor.send([0.5] * len(ids), ids=ids)
    assert (result.accepted, result.duplicates) == (len(ids), 0)


@pytest.mark.parametrize("id_", ["1.8E+18", "1,8E+18", "1.23457E+08", "1.23457e+12", 1.8e18])
def test_an_id_that_has_lost_digits_is_rejected(monitor, id_):
    result = monitor.send([0.9, 0.1, 0.5], ids=[id_, id_, "a"])
    assert (result.accepted, result.rejected) == (1, 2)
    assert "lost digits" in result.errors[0].reason
    assert monitor.send_labels([id_], [1]).rejected == 1


UPPER_UUIDS = st.uuids().flatmap(lambda one: st.sampled_from([str(one), one.hex])).map(str.upper)


@example([uuid.UUID(int=1).hex])
@given(st.lists(st.text("01.eE+ ,'\t\xa0a") | UPPER_UUIDS, max_size=3))
def test_an_ids_neighbours_make_no_difference(ids):
    assert canonical_ids(ids) == list(map(canonical_id, ids))


def test_items_are_ids_too(monitor):
    assert monitor.send_lists([["7", "101"], ["1.8E+18"]], ids=["1", "2"]).rejected == 1
    monitor.send_judgements(["1.0"], ["101.0"], [1])
    assert monitor.report()["mrr"] == 0.5


@pytest.mark.parametrize("shape", [np.array, pd.DataFrame, list])
def test_scores_in_one_column_of_a_matrix(monitor, shape):
    monitor.send(shape([[0.9], [0.1], [0.4]]), np.array([[1], [0], [1]]), ids=pa.array([1, 2, 3]))
    report = monitor.report()
    assert (report["roc_auc"], report["recall"]) == (1, 0.5)


def test_an_array_that_is_reused_is_read_at_each_call(shared_client, monitor):
    score, label = np.zeros(()), np.zeros((), int)
    for score[()], label[()] in [(0.9, 1), (0.1, 0)]:
        monitor.log(score, label=label)
    assert shared_client.flush()
    assert monitor.report()["roc_auc"] == 1


def test_minus_one_is_no_class_once_0_and_1_are_declared(shared_client):
    monitor = shared_client.monitor(unique_name(), classes=[0, 1])
    result = monitor.send([0.9, 0.1, 0.95], [1, 0, -1])
    assert [error.row for error in result.errors] == [2]
    assert monitor.report()["roc_auc"] == 1


@pytest.mark.parametrize("time", [20261103, 202611, 46329.5, 2026])
def test_a_date_as_a_number_is_not_taken_for_1970(monitor, time):
    (error,) = monitor.send([0.5], times=[time]).errors
    assert "looks like a date" in error.reason


def test_a_segment_value_is_one_in_any_case_but_a_version_is_not(monitor):
    monitor.send([0.5] * 3, segments={"country": ["Germany", "GERMANY", "Peru"], "version": "a"})
    monitor.send([0.5], segments={"country": "germany ", "version": "A"})
    slices = monitor.report(by="country").slices
    assert {s.segments["country"]: s.predictions for s in slices} == {"Germany": 3, "Peru": 1}
    assert monitor.report(where={"country": "GERMANY"}).predictions == 3
    assert monitor.report(where_not={"country": "GERMANY"}).predictions == 1
    assert len(monitor.report(by="version").slices) == 2
    assert monitor.remove(where={"country": "GERMANY"}).predictions == 3


def test_a_segment_value_is_one_however_its_accent_is_encoded(monitor):
    monitor.send([0.5] * 2, segments={"country": ["Espa\u00f1a", "ESPAN\u0303A"]})
    assert [each.predictions for each in monitor.report(by="country").slices] == [2]


def test_no_value_is_not_a_blank_one_that_an_earlier_release_stored(monitor, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fourfold_server.store.segments.speller", lambda *_: lambda _, value: value)
        monitor.send([0.5] * 3, segments={"country": [" ", "", ""]})
    assert monitor.report(where={"country": ""}).predictions == 2
    monitor.send([0.5] * 2, segments={"country": ["", "Peru"]})
    slices = monitor.report(by="country").slices
    assert {s.segments["country"]: s.predictions for s in slices} == {" ": 1, "": 3, "Peru": 1}
