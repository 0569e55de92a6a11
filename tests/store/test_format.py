"""What stored data depends on.

A value here changes only with a new `store_format.FORMAT` and its migration.
"""

import json
import struct
from contextlib import closing

import numpy as np
import pytest
import zstandard

import fourfold
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.rows.batch import Batch, TextColumn
from fourfold_server.rows.batches import Batches, Receipt
from fourfold_server.rows.records import WORD, Keys, Records, hash_ids, salted
from fourfold_server.state import StoredMonitor
from fourfold_server.store import connect, open_store
from fourfold_server.store import counts as stored
from fourfold_server.store.ids import index
from fourfold_server.store.ids.runs import Entries
from fourfold_server.store_format import GROUP_BITS, ITEM_BITS
from fourfold_server.tally import codec, exact
from fourfold_server.tally.bins import bin_numbers
from fourfold_server.tally.counts import Counts
from fourfold_server.tally.table import Table
from fourfold_server.tasks.classifier import task as classifier
from fourfold_server.tasks.classifier.records import RowRecords
from fourfold_server.tasks.ranking import records as list_records
from fourfold_server.tasks.ranking import statistics
from fourfold_server.tasks.ranking.statistics import Totals
from fourfold_server.tasks.records import PackedRecords
from fourfold_server.tasks.registry import completed, task_of
from fourfold_server.tasks.regression.counts import SCALE
from fourfold_server.tasks.regression.sums import Term
from store import wire

NOW, DAY = 1_800_000_000, 86_400


def test_the_hashes_of_ids():
    hashes = hash_ids(["order-1", "é"])
    assert hashes.tobytes().hex(" ", 12) == "5a8a409613f90ad0af63a0f8 90326970ab18793af7940a00"
    salty = salted(hashes, monitor=12_345)
    assert salty.tobytes().hex(" ", 12) == "10799affe5e71e1f899761b3 dac1b3195d066df5d160cb4b"


def test_the_hashes_of_groups_and_items():
    texts = {"groups": TextColumn(["user-1", ""]), "items": TextColumn(["item-1", "item-2"])}
    batches = Batches([Receipt(Batch(rows=2, texts=texts), 0, None)])
    assert batches.hashed("groups", GROUP_BITS).tolist() == [0x3E3B0AE08A1C72E4, 0]
    assert batches.hashed("items", ITEM_BITS).tolist() == [0x151DAAED680C0, 0x19CA471E27E59]


PLACED = {"ids": ["x"], "times": [NOW - 90], "segments": {"shop": ["north"]}}
MEASURED = {"weights": [2], "amounts": [30], **PLACED}
# Each has settings, what is sent, and the record in format 1 and in format 2.
RECORDS = {
    "a bare score": (
        {},
        lambda monitor: monitor.send([0.25], ids=["x"]),
        "00d2496b 0000 ffff 00d2496b 0000 0100 0000000000002840",
        "00d2496b 0000 ffff 00d2496b 0000 0100 0000000000000000 00 0000000000002840",
    ),
    "an early label": (
        {},
        lambda monitor: monitor.send_labels(["x"], ["cat"]),
        "00d2496b 01",
        "00d2496b 0100 0000 00000000 0000 0000 ff0700c444b92833",
    ),
    "binary": (
        {},
        lambda monitor: monitor.send([0.75], [0], groups=["user-1"], **MEASURED),
        "00d2496b ffff feff a6d1496b 0200 0100"
        "0000000000001040 000000000000f07f 0000000000003e40 e4721c8ae00a3b3e",
        "00d2496b ffff feff a6d1496b 0200 0100 0000000000000000 00"
        "0000000000001040 000000000000f07f 0000000000003e40 e4721c8ae00a3b3e",
    ),
    "multi-class": (
        {"classes": ["a", "b", "c"], "cost_matrix": {"default_mistake": 2}},
        lambda monitor: monitor.send(
            class_scores={"a": [0.25], "b": [0.125], "c": [0.625]}, labels=["b"], **MEASURED
        ),
        "00d2496b feff fdff a6d1496b 0200 0000 fdff 000000000000f07f 0000000000003e40"
        "0000000000002840 0000000000003840 0000000000001c40",
        "00d2496b feff fdff a6d1496b 0200 0000 0000000000000000 00 fdff"
        "000000000000f07f 0000000000003e40 0000000000002840 0000000000003840 0000000000001c40",
    ),
    "ranking": (
        {},
        lambda monitor: monitor.send_lists([["item-1", "item-2"]], [[0, 3]], **PLACED),
        "00d2496b a6d1496b 0200 0100 02000000"
        "c080d6aeda510100 597ee271a49c0100 597ee271a49c0100 0000000000000840",
        # After the items comes the judgement that stands for a zero on each.
        "00d2496b a6d1496b 0200 01 00 02000000 02000000 01000000"
        "c080d6aeda510100 597ee271a49c0100 0000000000000000 0000000000001000 0000000000000000"
        "597ee271a49c0100 0000000000000840 0000000000000000",
    ),
}


def trimmed(records):
    """The bytes of one record, less the zeros at its end."""
    return records.end_to_end()[1].tobytes().rstrip(b"\0")


@pytest.mark.parametrize(("settings", "send", "old", "expected"), RECORDS.values(), ids=RECORDS)
def test_the_bytes_of_an_id_record(settings, send, old, expected, monkeypatch):
    written = []

    def watch(records):
        def watched(*given, encoded=records.encoded):
            written.append(encoded(*given))
            return written[-1]

        monkeypatch.setattr(records, "encoded", watched)

    watch(RowRecords)
    watch(list_records.ListRecords)
    monkeypatch.setattr(list_records, "ADDED", {})  # A list's record says how many there are.
    with LocalServer(clock=lambda: NOW) as server, fourfold.Client(server.address) as client:
        client.apply_monitor("m", **settings)
        send(client.monitor("m"))
        settings = client.call("GetMonitor", pb.GetMonitorRequest(name="m")).monitor
    assert [trimmed(records) for records in written] == [bytes.fromhex(expected).rstrip(b"\0")]

    # A label of format 1 is dated by its id's arrival, in microseconds above 11 bits for ties.
    expected, old = bytearray.fromhex(expected), np.frombuffer(bytes.fromhex(old), np.uint8)
    arrival = (NOW * 1_000_000 << 11).to_bytes(8, "little")
    if settings.kind == pb.KIND_RANKING:
        expected[-8:], expected[16:24] = arrival, struct.pack("<q", 1)
        del expected[40:64]  # It kept no zeros.
    elif old[4]:
        expected[16:24] = arrival
    assert trimmed(task_of(settings).upgraded(np.array([len(old)]), old)) == expected.rstrip(b"\0")


def test_the_bytes_of_the_records_that_format_1_did_not_have(monkeypatch):
    written, encoded = [], PackedRecords.encoded
    monkeypatch.setattr(
        PackedRecords, "encoded", lambda r: written.append(encoded(r)) or written[-1]
    )
    with LocalServer(clock=lambda: NOW) as server, fourfold.Client(server.address) as client:
        client.apply_monitor("tags", kind="multilabel")
        client.monitor("tags").send(
            class_scores={"a": [0.25], "b": [0.75]}, labels=[["a"]], **MEASURED
        )
        client.apply_monitor("eta", kind="regression")
        client.monitor("eta").send([0.25], [0.75], weights=[2], **PLACED)
    assert [*map(trimmed, written)] == [
        bytes.fromhex(
            "00d2496b ffff ffff a6d1496b 0200 0100 0000000000000000 00 000000000000f07f"
            "0000000000003e40 0000000000002840 00 01 0000000000001040 01"
        ),
        bytes.fromhex(
            "00d2496b a6d1496b 0200 ffff ffff 00 0000000000002840 0000000000001040"
            "0000000000000000 000000000000f07f"
        ),
    ]
    assert ([*Term], SCALE, exact._BITS) == ([*range(7)], 2.0**-160, 24)


def test_the_pages_of_a_run(store):
    """Forty entries fill two pages. Only the last is long enough to have a tail."""
    keys = Keys(np.arange(40, dtype=WORD) * (2**64 // 40), np.arange(40, dtype=WORD))
    words = np.zeros((40, 10), WORD)
    words[:, 0], words[:, 1], words[-1, 8:] = NOW, np.arange(40) << 8, (7, 9)
    monitor = StoredMonitor(pb.Monitor(name="m"))
    with closing(open_store(store)) as database, database.write() as transaction:
        index.put(transaction, monitor, Entries(keys, Records.of_matrix(words)), NOW)
        pages = dict(transaction.all("SELECT key, data FROM id_pages"))

    # An entry is its hash and the bytes that vary: the length of its tail, and one of its head.
    halves = zip(keys.high.tolist(), keys.low.tolist(), strict=True)
    entries, bloom = [[], []], [0] * 16
    for high, low in halves:
        entries[high >> 63].append(struct.pack("<QIBB", high, low, 2 * (low == 39), low))
        for shift in range(0, 30, 6):
            bloom[high >> 60] |= 1 << (low >> shift & 63)
    run, tails, filters = 1 << 28, 1 << 26, 2 << 26
    assert pages == {
        run: b"".join(entries[0]),
        run + 1: b"".join(entries[1]),
        run + tails + 1: struct.pack("<2Q", 7, 9),
        run + filters: struct.pack("<16Q", *bloom),
    }
    ((_, *described),) = json.loads(monitor.state.as_json())["ids"]["runs"]
    template, varying = "00" * 16 + "00d2496b" + "00" * 60, "fff80040" + "00" * 6
    assert described == [2, template, varying, 1, 40, 16, 16, NOW, NOW, 0, 2**32, 0, 0, False]


def test_the_role_of_a_shadow_and_a_given_label_time_in_a_record(stub, monkeypatch):
    written, put = [], index.put
    monkeypatch.setattr(index, "put", lambda *given: written.append(given[2]) or put(*given))
    rows = {"ids": ["x"], "scores": [0.25]}
    wire.send(stub, "m", {"version": "2", "shadow": True}, predictions=rows)
    wire.send(stub, "m", labels={"ids": ["x"], "labels": wire.text([1]), "times": [1.5]})
    assert trimmed(written[-1].records)[16:25] == struct.pack("<qB", 1_500_000 << 11, 3)


@pytest.mark.parametrize(
    ("score", "numbers"),
    [
        (-2.5, [-4612811918334230528, -2306405959167115264, -4195328, -1025]),
        (0.0, [0, 0, 0, 0]),
        (0.1, [4591870180066957722, 2295935090033478861, 4176281, 1019]),
        (0.5, [4602678819172646912, 2301339409586323456, 4186112, 1022]),
        (0.9, [4606281698874543309, 2306743729139168052, 4195942, 1024]),
        (1.0, [4607182418800017408, 4602678819172646912, 8372224, 2044]),
        (7.0, [4619567317775286272, 4611123068473966592, 8387584, 2047]),
    ],
)
def test_the_numbers_of_bins(score, numbers):
    assert [bin_numbers(np.array([score]), d).item() for d in (0, 1, 40, 52)] == numbers


@pytest.mark.parametrize(
    ("settings", "shards"),
    [
        ({"kind": "KIND_BINARY", "max_bins": 16_384}, [0, 1, 1, 1, 1, 2, 16, 17]),
        ({"kind": "KIND_BINARY", "max_bins": 16}, [0, 1, 1, 1, 1, 2, 16, 17]),
        ({"kind": "KIND_BINARY", "max_bins": 65_536}, [0, 1, 2, 2, 4, 5, 64, 65]),
        ({"classes": "abc", "max_bins": 16_384}, [0, 1, 1, 2, 4, 4, 52, 52]),
        ({"classes": [*map(str, range(40))], "max_bins": 6_553}, [0, 1, 5, 6, 16, 17, 256, 257]),
        ({"kind": "KIND_RANKING"}, [0, 1, 1, 1, 1, 1, 1, 2]),
    ],
)
def test_the_shards_of_segments(settings, shards):
    monitor = StoredMonitor(completed(pb.Monitor(name="m", **settings)))
    assert stored.shards(monitor, np.array([0, 1, 5, 6, 16, 17, 256, 257])).tolist() == shards


def test_the_order_of_list_statistics():
    at_2 = {"ndcg@2": 0.296082, "precision@2": 0.5, "recall@2": 0.25, "hit_rate@2": 1}
    expected = {**at_2, "map@2": 0.125, "ndcg": 0.562811, "precision": 0.6, "recall": 0.75}
    expected |= {"hit_rate": 1, "map": 0.441667, "mrr": 0.5, "has_relevant": 1}
    expected |= {"head_precision": 0.666667, "has_head": 1, "tail_precision": 0.5, "has_tail": 1}
    ranks, grades = np.array([0, 2, 3, 5]), np.array([1.0, 2, 1, 3])
    lists = statistics.JudgedLists(pb.Ranking(), np.array([5]), np.zeros(4, int), ranks, grades)
    (vector,) = statistics.list_entries(Table(1, generation=[1]), lists, [2])["totals"]
    values = np.array([*expected.values()])
    assert vector[:32] == pytest.approx([*values, *values**2], abs=2e-6)
    assert np.flatnonzero(vector[32:]).tolist() == [0, 1, 2, 3, 4, 101, 102, 104]
    named = statistics.ListSums.of(Totals(1, 1, 1, np.arange(232.0)), [2]).totals
    assert [named[name] for name in expected] == list(range(16))


def test_the_bytes_of_counts():
    decisions = Table(2, bucket=30_000_000, actual=[-1, 1], rows=[300.0, -1.0], weight=[0.5, -2.0])
    counts = Counts(decisions=decisions, lists=Table(1, totals=[[1.0, 0.25]]))
    released = bytes.fromhex(
        "a071a41028b52ffd20e8fd040042c81c23a0291d0faf5ee2a8545d00ec30b964816cfe966f254f3a4915"
        "6027d67c08d2fdbdef14b66d5b2d91891df622992675f664db0af260acb5d6cacc4c76ca3e4c83da114f"
        "b96f5b7d028583411d89ad042918de155dfcfe30516b98e365e21da082df9b8368a2c1118fdd3701e96a"
        "e3108ee84611003313531a0392b90b2cad4c891863181432803618a5d154b338117fd5d4a632a55a3e9c"
        "020e000b"
    )

    def plain(counts):
        return {p: {n: t.full(n).tolist() for n in t.columns} for p, t in counts.parts.items()}

    assert plain(codec.decode(released)) == plain(counts)
    # Another version of Zstandard may compress the same bytes in another way.
    assert zstandard.decompress(codec.encode(counts)[4:]) == zstandard.decompress(released[4:])


def test_another_default_for_bins_changes_no_stored_answer(store, clock, monkeypatch):
    random = np.random.default_rng(0)
    scores, labels, shops = random.random(40_000), *random.integers([2, 40], size=(40_000, 2)).T

    def answers(client):
        reports = (client.monitor("m").report(where={"shop": shop}) for shop in range(0, 40, 3))
        return [(report.predictions, report["roc_auc"]) for report in reports]

    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        client.monitor("m").send(scores, labels, segments={"shop": shops})
        before = answers(client)
        clock.advance(DAY)
        server.run_upkeep()
    assert [rows for rows, _ in before] == np.bincount(shops)[::3].tolist()
    with closing(connect(store)) as database, database.read() as transaction:
        assert transaction.all("SELECT 1 FROM blocks WHERE shard > 1")

    monkeypatch.setattr(classifier, "DEFAULT_BINS", classifier.DEFAULT_BINS // 2)
    with LocalServer(store, clock=clock) as server, fourfold.Client(server.address) as client:
        assert answers(client) == before
        client.apply_monitor("m")
        assert answers(client) == before
