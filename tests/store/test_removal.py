"""Removing rows and erasing ids, against scikit-learn and against a monitor that never saw them."""

import subprocess
import time
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer
from fourfold_server.ingest import sweeping
from fourfold_server.rows.records import hash_ids, salted
from fourfold_server.store import compaction, connect, counts, monitors
from fourfold_server.store_format import PAIRS_SHARD
from store.small_steps import is_merging, merge_in_small_steps, small_steps_in, state_of

DAY = 86_400


class Month:
    """Rows over 30 days that ended ten days ago. On one day, the scores from DE were inverted."""

    def __init__(self, now, rows=6_000):
        rng, first = np.random.default_rng(0), (now // DAY - 40) * DAY
        self.ids = np.array([f"tx-{number}" for number in range(rows)])
        self.labels = (rng.random(rows) < 0.3).astype(int)
        self.scores = 1 / (1 + np.exp(1 - 2 * self.labels - rng.normal(size=rows)))
        self.times = first + rng.random(rows) * 30 * DAY
        self.country = rng.choice(["DE", "FR", "IT"], rows)
        self.day = {"since": first + 7 * DAY, "until": first + 8 * DAY}
        self.on_day = (self.times >= self.day["since"]) & (self.times < self.day["until"])
        self.bad = self.on_day & (self.country == "DE")
        self.as_sent = np.where(self.bad, 1 - self.scores, self.scores)

    def send(self, monitor, scores, rows=slice(None), **more):
        columns = {"ids": self.ids[rows], "times": self.times[rows]}
        segments = {"country": self.country[rows]}
        return monitor.send(scores[rows], segments=segments, **columns | more)


def answers(client, name):
    monitor = client.monitor(name)
    reports = [monitor.report(**each) for each in ({"by": "country"}, {"every": "1d"})]
    paired = client.compare(*(monitor.select(version=v) for v in "12"), ["roc_auc", "f1"]).message
    return [
        *([part.message for part in (report, *report.slices)] for report in reports),
        monitor.curves().message,
        monitor.threshold(cost_fp=1, cost_fn=5).message,
        paired.pairing,
        [(each.baseline, each.candidate) for each in paired.differences],
        monitor.report().status.waiting,
    ]


@pytest.mark.parametrize("is_folded", [False, True])
def test_removing_and_resending_equals_never_having_erred(server, client, clock, is_folded):
    month = Month(clock())
    for name, scores in {"right": month.scores, "mended": month.as_sent}.items():
        client.apply_monitor(name, max_bins=64)  # So that the sums are binned.
        month.send(client.monitor(name, version="1"), scores)
        month.send(client.monitor(name, version="2"), month.scores**2)
        client.monitor(name).send_labels(month.ids[100:], month.labels[100:])
    clock.advance(700 * is_folded)
    server.run_upkeep()
    assert answers(client, "mended") != answers(client, "right")  # And the sums are cached.

    mended = client.monitor("mended", version="1")
    removal = mended.remove(**month.day, where={"country": "DE"})
    assert (removal.predictions, removal.shadows, removal.removed) == (month.bad.sum(), 0, False)
    assert mended.report().predictions == len(month.ids)
    assert (removal.confirm().removed, removal.sweeping) == (True, False)
    assert mended.report().predictions == (~month.bad).sum()
    assert client.monitor("mended").report().predictions == len(month.ids)  # Version 2 stands in.

    result = month.send(mended, month.scores, month.bad)
    assert (result.accepted, result.duplicates) == (month.bad.sum(), 0)
    assert answers(client, "mended") == answers(client, "right")
    low, high = (
        getattr(mended.report().value("roc_auc"), f"bound_{end}") for end in ("low", "high")
    )
    assert low <= roc_auc_score(month.labels[100:], month.scores[100:]) <= high


def test_a_removal_takes_no_more_than_it_showed(client, stub, clock):
    month, monitor = Month(clock(), 900), client.monitor("m")
    month.send(monitor, month.as_sent, labels=month.labels)
    shown = monitor.remove(**month.day)
    monitor.send([0.5], times=[month.day["since"]])
    with pytest.raises(fourfold.Refused, match=f"where {month.on_day.sum()} were shown"):
        shown.confirm()
    assert monitor.report().predictions == 901

    request = pb.RemoveRequest(selection=monitor.select(**month.day))
    request.confirmation, overtaken = stub.Remove(request).confirmation, monitor.remove(since="50d")
    wider = pb.RemoveRequest(
        selection=monitor.select(since="50d"), confirmation=request.confirmation
    )
    with pytest.raises(fourfold.Error, match="for other rows"):
        client.call("Remove", wider)
    assert stub.Remove(request).predictions == month.on_day.sum() + 1
    month.send(monitor, month.scores, month.on_day, labels=month.labels[month.on_day])
    assert stub.Remove(request).removed  # As after a lost answer.
    with pytest.raises(fourfold.Refused, match="another removal"):
        overtaken.confirm()
    report = monitor.report()
    assert (report.predictions, report.status.removed) == (900, month.on_day.sum() + 1)
    assert report["roc_auc"] == pytest.approx(roc_auc_score(month.labels, month.scores))

    monitor.send([0.5])
    in_minutes = monitor.remove(since="2m")
    clock.advance(9 * DAY)
    with pytest.raises(fourfold.Refused, match="rolled up"):
        in_minutes.confirm()


def test_commits_and_folds_may_come_while_a_removal_is_worked_out(
    server, client, clock, monkeypatch
):
    month, monitor = Month(clock(), 900), client.monitor("m")
    month.send(monitor, month.scores)
    removal, changing = monitor.remove(**month.day, where_not={"country": "DE"}), monitors.changing

    def meanwhile(*arguments):
        monkeypatch.setattr(monitors, "changing", changing)
        monitor.send_labels(month.ids[::2], month.labels[::2])
        clock.advance(700)
        server.run_upkeep()
        monitor.send_labels(month.ids[1::2], month.labels[1::2])
        return changing(*arguments)

    monkeypatch.setattr(monitors, "changing", meanwhile)
    removal.confirm()
    left = ~month.on_day | month.bad
    assert monitor.report().labelled == left.sum()
    expected = roc_auc_score(month.labels[left], month.scores[left])
    assert monitor.report()["roc_auc"] == pytest.approx(expected)


def test_a_fold_that_began_before_a_removal_brings_nothing_back(server, client, clock, monkeypatch):
    month, monitor, as_blocks = Month(clock(), 300), client.monitor("m"), compaction._as_blocks
    month.send(monitor, month.scores, ids=None)

    def meanwhile(*arguments):
        monkeypatch.setattr(compaction, "_as_blocks", as_blocks)
        monitor.remove(**month.day, confirm=True)
        return as_blocks(*arguments)

    monkeypatch.setattr(compaction, "_as_blocks", meanwhile)
    clock.advance(700)
    server.run_upkeep()
    assert monitor.report().predictions == (~month.on_day).sum() < 300


def test_a_sweep_that_finds_too_many_ids_takes_them_in_shares(client, clock, monkeypatch):
    monkeypatch.setattr(sweeping, "_MOST_FOUND", 200)
    monkeypatch.setattr(sweeping, "_SEARCHED_BYTES", 8_000)
    month, monitor = Month(clock(), 900), client.monitor("m")
    month.send(monitor, month.as_sent)
    monitor.remove(where_not={"country": "IT"}, confirm=True)
    assert monitor.report().status.waiting == (month.country == "IT").sum()
    assert month.send(monitor, month.scores).duplicates == (month.country == "IT").sum()


def test_a_sweep_goes_on_after_a_kill(store, tmp_path):
    slowly = small_steps_in(tmp_path, pause=0.05)
    month, place = Month(time.time(), 600), ("--store", store)
    with (
        support.ServerProcess(tmp_path, *place, environment=slowly) as server,
        fourfold.Client(server.address) as client,
    ):
        month.send(client.monitor("m", version="1"), 1 - month.scores)
        month.send(client.monitor("m", version="2"), month.scores, labels=month.labels)
        request = pb.RemoveRequest(selection={"monitor": "m", "version": "1"})
        request.confirmation = client.call("Remove", request).confirmation
        call = support.stub_for(server.address).Remove.future(request)
        support.wait_until(lambda: 0 < client.monitor("m").report().predictions < 600)
        server.kill()
        assert call.exception() and state_of(store, "m").sweeping
    with LocalServer(store) as again, fourfold.Client(again.address) as client:
        again.run_upkeep()
        report = client.monitor("m").report()
    assert (report.predictions, state_of(store, "m").sweeping) == (600, False)
    assert report["roc_auc"] == pytest.approx(roc_auc_score(month.labels, month.scores))


def stored(store, name):
    """The monitor's id, all pages of ids end to end, and all entries of its blocks of pairs."""
    with closing(connect(store, read_only=True)) as database, database.read() as transaction:
        monitor = monitors.load(transaction, name).id
        pages = b"".join(data for (data,) in transaction.all("SELECT data FROM id_pages"))
        blocks = counts.read_shard(transaction, monitor, PAIRS_SHARD, 0, 2**31)
        return monitor, pages, np.concatenate([[], *(b["pairs"]["values"].ravel() for b in blocks)])


def test_erasing_an_id_leaves_none_of_its_records(server, client, store, clock, monkeypatch):
    month, monitor = Month(clock(), 5_000), client.monitor("m")
    month.times[:] = month.day["since"]
    for version, scores in {"1": month.scores, "2": month.scores**2}.items():
        month.send(client.monitor("m", version=version), scores)
    clock.advance(700)
    server.run_upkeep()
    monitor.send_labels(month.ids[:50], month.labels[:50])
    merge_in_small_steps(monkeypatch, page_records=32)
    server._running.service.upkeep._merger._step("m")
    monkeypatch.undo()
    assert is_merging(store, "m")

    def traces():
        number, pages, paired = stored(store, "m")
        hashes = salted(hash_ids(month.ids[::10]), number).view("V12").tolist()
        return sum(each in pages for each in hashes), np.isin(month.scores[::10], paired).sum()

    assert traces() == (500, 500)
    removal = monitor.remove(ids=[*month.ids[::10], "unknown"], confirm=True)
    assert (removal.ids, removal.predictions, removal.shadows, removal.labels) == (500, 500, 500, 5)
    assert traces()[0] == 0
    assert "removed by id" in monitor.lookup("tx-0").absent
    clock.advance(700)
    server.run_upkeep()
    assert traces() == (0, 0)

    monitor.send_labels(month.ids, month.labels)
    report, left = monitor.report(), np.arange(5_000) % 10 > 0
    assert (report.labelled, report.status.unmatched_labels) == (4_500, 500)
    assert report["roc_auc"] == pytest.approx(roc_auc_score(month.labels[left], month.scores[left]))


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("batch_rows", [50, 5_000])
def test_erased_ids_are_overwritten_in_the_files_of_sqlite(server, client, store, batch_rows):
    monitor, ids = client.monitor("m"), np.array([f"tx-{n}" for n in range(20 * batch_rows)])
    for some in np.split(ids, 20):  # Enough runs for merges, which free the pages of earlier ones.
        monitor.send(np.full(batch_rows, 0.5), ids=some)
        monitor.send_labels(some, np.ones(batch_rows, int))
    server.run_upkeep()
    erased = ids[:: len(ids) // 500]
    hashes = salted(hash_ids(erased), stored(store, "m")[0]).view("V12").tolist()

    def found():
        # In another process, since closing the file here would drop the server's locks on it.
        files = subprocess.check_output(["cat", store, f"{store}-wal"])
        return sum(each in files for each in hashes)

    assert found() == 500
    monitor.remove(ids=erased, confirm=True)
    server.run_upkeep()
    # When SQLite moves rows between pages, it now and then leaves a copy in a page's unused room.
    assert found() <= 10


def test_erasing_long_lists_leaves_their_neighbours_whole(client):
    monitor, items = client.monitor("m"), [[f"{row}-{n}" for n in range(30)] for row in range(40)]
    monitor.send_lists(items, ids=range(40))
    assert monitor.remove(ids=range(0, 40, 2), confirm=True).predictions == 20
    monitor.send_judgements(range(40), [row[29] for row in items], [2] * 40)
    assert (monitor.report().predictions, monitor.report()["mrr"]) == (20, pytest.approx(1 / 30))
    found = monitor.lookup(1)
    assert (list(found.predictions[0].relevance), list(found.label.grades)) == ([0] * 29 + [2], [2])


@pytest.mark.parametrize("has_times", [True, False])
def test_an_upload_that_is_repeated_restores_just_what_was_removed(client, clock, has_times):
    month, monitor = Month(clock(), 900), client.monitor("m")
    times = month.times if has_times else None

    def upload():
        with monitor.upload("file") as sending:
            month.send(sending, month.scores, labels=month.labels, ids=None, times=times)
        return sending.result.restored

    upload()
    whole = monitor.report().message.metrics
    for country in ("DE", "FR", "DE"):
        clock.advance(600)
        rows = month.day if has_times else {}
        removed = monitor.remove(**rows, where={"country": country}, confirm=True).predictions
        assert removed == ((month.on_day | (not has_times)) & (month.country == country)).sum()
        assert [upload(), upload()] == [removed, 0]
        assert monitor.report().message.metrics == whole


def test_history_expires_by_whole_days(server, client, clock):
    month, monitor = Month(clock(), 900), client.monitor("m")
    month.send(monitor, month.scores)
    monitor.send([np.nan], times=[month.times.min()])
    with pytest.raises(fourfold.Refused, match="`history_retention` expires the counts before"):
        client.apply_monitor("m", history_retention="25d")
    client.apply_monitor("m", history_retention="25d", confirm=True)
    for _ in range(2):  # From the journal, and then from blocks.
        server.run_upkeep()
        monitor.send_labels(month.ids, month.labels)  # Every id is still held.
        kept, report = month.times >= (clock() // DAY - 25) * DAY, monitor.report(by="country")
        assert (report.predictions, report.labelled) == (kept.sum(), kept.sum())
        assert sum(part.predictions for part in report.slices) == 900 - report.status.removed
        expected = roc_auc_score(month.labels[kept], month.scores[kept])
        assert report["roc_auc"] == pytest.approx(expected)
        clock.advance(3 * DAY)
    assert "`history_retention`" in month.send(monitor, month.scores, ~kept).errors[0].reason

    client.apply_monitor("m", reset="history_retention")
    server.run_upkeep()
    month.send(monitor, month.scores)
    assert monitor.report()["roc_auc"] == pytest.approx(roc_auc_score(month.labels, month.scores))


@pytest.mark.parametrize("expires", [False, True])
def test_lost_rows_go_with_their_range(server, client, clock, expires):
    month, monitor = Month(clock(), 900), client.monitor("m")
    month.send(monitor, np.where(month.on_day, np.nan, month.scores), labels=month.labels)
    clock.advance(700)
    server.run_upkeep()
    monitor.remove(**month.day, where={"country": "DE"}, confirm=True)
    assert monitor.check("roc_auc>=0.6").verdict == "too_little_data"
    if expires:
        client.apply_monitor("m", history_retention="25d", confirm=True)
        server.run_upkeep()
    else:
        monitor.remove(**month.day, confirm=True)
    assert monitor.check("roc_auc>=0.6").verdict == "pass"


@pytest.mark.parametrize("goes_first", [True, False])
def test_a_removed_version_takes_its_amounts_and_inline_labels(client, goes_first):
    client.apply_monitor("m", costs={"fn_share": 1})
    sends = {"bad": ([0, 1, 1], 10_000), "good": ([1, None, 1], 100)}
    for version in sorted(sends, reverse=not goes_first):
        labels, amount = sends[version]
        client.monitor("m", version=version).send(
            [0.1] * 3, labels, ids=list("abc"), amounts=[amount] * 3
        )
    client.monitor("m", version="bad").remove(since="1d", confirm=True)
    monitor = client.monitor("m")
    report = monitor.report()
    assert (report["cost"], report.labelled, report.status.waiting) == (200, 2, 1)
    assert monitor.lookup("a").predictions[0].amount == 100
    monitor.send_labels(list("ab"), [0, 1])
    assert (monitor.report()["cost"], monitor.report().labelled) == (200, 3)


def test_erasing_an_id_takes_its_pairs_from_the_day_that_it_was_moved_from(
    server, client, store, clock
):
    month = Month(clock(), 3_000)
    month.times[:] = month.day["since"]
    for replace, rows in ((False, slice(None)), (True, slice(1))):
        for version in "12":
            month.send(client.monitor("m", version=version), month.scores, rows, replace=replace)
        month.times += DAY
        clock.advance(700)
        server.run_upkeep()
    client.monitor("m").remove(ids=month.ids[:1], confirm=True)
    clock.advance(700)
    server.run_upkeep()
    assert np.isin(month.scores[:2], stored(store, "m")[2]).tolist() == [False, True]


def test_a_mistyped_key_is_refused_even_with_the_overflow_value(client):
    (monitor := client.monitor("m")).send([0.5], segments={"country": "DE"})
    with pytest.raises(fourfold.Error, match="no segment key 'contry'"):
        monitor.remove(where_not={"contry": "(overflow)"})


def test_a_removed_list_takes_the_relevance_that_came_with_it(client):
    for version, relevance in {"1": [0, 1], "2": [3, 0]}.items():
        client.monitor("m", version=version).send_lists([["p", "q"]], [relevance], ids=["a"])
    assert client.monitor("m").report()["mrr"] == 1
    client.monitor("m", version="2").remove(since="1d", confirm=True)
    assert client.monitor("m").report()["mrr"] == 0.5


@pytest.mark.parametrize("harm", ["labels that were sent on their own", "no other version"])
def test_a_range_whose_ids_have_expired_needs_consent(server, client, clock, harm):
    monitor, ids, start = client.monitor("m", version="2"), list("ab"), clock()
    client.monitor("m", version="1").send([0.1, 0.9], ids=ids)
    monitor.send([0.2, 0.8], ids=ids)
    if harm.startswith("labels"):
        (monitor := client.monitor("m")).send_labels(ids, [1, 0])
    clock.advance(89 * DAY)
    shown = monitor.remove(until=start + DAY)
    clock.advance(4 * DAY)
    server.run_upkeep()
    for removing in (shown.confirm, lambda: monitor.remove(until=start + DAY)):
        with pytest.raises(fourfold.Refused, match=f"have expired, so {harm}.*despite_expiry"):
            removing()
    monitor.send([0.5], ids=["c"])
    assert monitor.remove(since="1d", confirm=True).predictions == 1
    assert monitor.remove(until=start + DAY, despite_expiry=True, confirm=True).shadows == 2
