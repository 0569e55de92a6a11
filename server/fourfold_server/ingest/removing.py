"""Removing rows, by range or by id. Each removal is first shown, and then confirmed."""

import math
from contextlib import suppress
from typing import NamedTuple, Self

from xxhash import xxh3_64_hexdigest

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import limits
from fourfold_server.clock import Time, written
from fourfold_server.errors import Conflict, Invalid, OverLimit, Unavailable
from fourfold_server.ingest.context import Context
from fourfold_server.ingest.erasing import erase_ids, survey_ids
from fourfold_server.ingest.sweeping import begin_sweep
from fourfold_server.names import check_name, listed, quoted
from fourfold_server.removals import REMEMBERED, Removal
from fourfold_server.rows.records import Keys
from fourfold_server.state import StoredMonitor
from fourfold_server.store import monitors, segments
from fourfold_server.store.cutting import Cut
from fourfold_server.store.database import Database, Transaction
from fourfold_server.store.ids.spelling import keys_of
from fourfold_server.tally.buckets import Buckets
from fourfold_server.tasks.settings import version_key

_CHOOSING_ROWS = {"since", "until", "last", "where", "where_not", "version"}
_LOOK_AGAIN = "nothing was removed; ask again, to see what would go now"


class _Shown(NamedTuple):
    """What a preview showed. Its confirmation carries this, so that any replica can take it up."""

    removals_made: int
    start: int
    end: int
    predictions: int
    shadows: int
    ids: int = 0
    labels: int = 0

    def confirmation(self, monitor: StoredMonitor, request: pb.RemoveRequest) -> str:
        asked = pb.RemoveRequest(selection=request.selection, ids=request.ids)
        basis = asked.SerializeToString(deterministic=True) + repr((monitor.id, *self)).encode()
        return "-".join([*map(str, self), xxh3_64_hexdigest(basis)])

    @classmethod
    def read(cls, monitor: StoredMonitor, request: pb.RemoveRequest) -> Self:
        try:
            shown = cls(*map(int, request.confirmation.split("-")[:-1]))
        except TypeError, ValueError:
            raise Invalid("the confirmation is not one that a preview gave") from None
        if shown.confirmation(monitor, request) != request.confirmation:
            raise Invalid(
                "the confirmation is for other rows; send it with the request that gave it"
            )
        return shown

    def response(self, **fields: str | bool) -> pb.RemoveResponse:
        counts = {name: getattr(self, name) for name in self._fields[3:]}
        response = pb.RemoveResponse(**counts, **fields)  # type: ignore[arg-type]
        for edge, minute in ((response.start, self.start), (response.end, self.end)):
            if minute:
                edge.FromSeconds(60 * minute)
        return response


class _AlreadyConfirmed(Exception):
    """The request has been repeated, as after a lost answer. Corrected rows may have come since."""


def remove(database: Database, request: pb.RemoveRequest, time: Time) -> pb.RemoveResponse:
    """Show what a request would remove or, if it has a confirmation, remove that."""
    with database.read() as transaction:
        monitor = monitors.load(transaction, request.selection.monitor)
        if not request.confirmation:
            shown = _preview(transaction, monitor, request, time)
            return shown.response(confirmation=shown.confirmation(monitor, request))
    found = shown = _Shown.read(monitor, request)
    with suppress(_AlreadyConfirmed):
        _check_current(monitor, request, shown)
        take = _remove_ids if request.ids else _remove_range
        found = take(database, monitor, request, shown, time)
    return found.response(removed=True)


def _preview(
    transaction: Transaction, monitor: StoredMonitor, request: pb.RemoveRequest, time: Time
) -> _Shown:
    made, selection = monitor.state.removals_made, request.selection
    given = {field.name for field, _ in selection.ListFields()} - {"monitor"}
    if others := given - _CHOOSING_ROWS:
        raise Invalid(f"a removal takes no `{min(others)}`")
    if bool(given) == bool(request.ids):
        raise Invalid("give either the ids to remove, or a range or segment values")
    if request.ids:
        return _Shown(
            made, 0, 0, *survey_ids(transaction, monitor, _keys(transaction, monitor, request))
        )
    removal = _removal(transaction, monitor, selection, *_edges(monitor, selection, time.now))
    if any(taken := Cut(removal).work_out(transaction, monitor)):
        _check_ids_are_held(transaction, monitor, request, removal)
    return _Shown(made, *removal[:2], *taken)


def _check_ids_are_held(
    transaction: Transaction, monitor: StoredMonitor, request: pb.RemoveRequest, removal: Removal
) -> None:
    """Raise if corrected rows could not be joined to what the removed ones were joined to."""
    state, harms = monitor.state, []
    expired = state.ids.expired_until  # No id is received much before its row's time.
    if (
        request.despite_expiry
        or not expired
        or 60 * removal.start > expired + limits.FUTURE_SECONDS
    ):
        return
    if any(state.label_lags) or state.labels_changed:
        harms.append(
            "labels that were sent on their own would go too, and must be sent again (`--again`)"
        )
    if not removal.has_every_segment and len(segments.versions(transaction, monitor).names) > 1:
        harms.append(
            "no other version would take a removed one's place, and a row that is sent again would"
            " count beside its id's other versions unless it is marked as a shadow"
        )
    if harms:
        raise Conflict(
            f"the ids received until {written(expired)} have expired, so {'; '.join(harms)}. To"
            " remove the rows all the same, add `--despite-expiry` or `despite_expiry=True`"
        )


def _keys(transaction: Transaction, monitor: StoredMonitor, request: pb.RemoveRequest) -> Keys:
    if len(request.ids) > limits.REMOVED_IDS:
        raise OverLimit(f"one request removes at most {limits.REMOVED_IDS:,} ids")
    return keys_of(transaction, monitor, request.ids)


def _edges(monitor: StoredMonitor, selection: pb.Selection, now: float) -> tuple[int, int]:
    """The selection's range in minutes, snapped outward. An open one ends with the latest rows."""
    buckets, has = monitor.state.buckets(now), selection.HasField
    until = selection.until.seconds + selection.until.nanos / 1e9 if has("until") else None
    since = selection.since.seconds if has("since") else 0.0
    if has("last"):
        if has("since"):
            raise Invalid("give `since` or `last`, not both")
        since = (now if until is None else until) - selection.last.seconds
    latest = 60 * (max(int(now // 60), monitor.state.last_bucket or 0) + 1)
    since, until = max(since, 0), latest if until is None else min(until, latest)
    if since >= until:
        raise Invalid("the range is empty: `since` is not before `until`, or is in the future")
    return int(buckets.start(int(since // 60))), int(buckets.end(math.ceil(until / 60) - 1))


def _removal(
    transaction: Transaction, monitor: StoredMonitor, selection: pb.Selection, start: int, end: int
) -> Removal:
    where = sorted(selection.where.items())
    where_not = [(key.name, value) for key in selection.where_not for value in key.values]
    if selection.HasField("version"):
        if not (key := version_key(monitor.settings)):
            raise Invalid("the monitor has no `version_key`, so no version can be selected")
        where.append((key, selection.version))
    if len(where) + len(where_not) > limits.REMOVAL_CONDITIONS:
        raise OverLimit(f"a removal takes at most {limits.REMOVAL_CONDITIONS} segment values")
    keys = {key for pairs in segments.load(transaction, monitor.id) for key, _ in pairs if key}
    for key, value in (*where, *where_not):
        check_name("the segment value", value or key)
        # A typo could take every row. Rows that have a new key may all have overflowed, though,
        # and choosing those is the same under any key.
        if key not in keys and (value != segments.OVERFLOW_VALUE or (key, value) in where_not):
            has = f"its keys are {listed(sorted(keys))}" if keys else "its rows have none"
            raise Invalid(f"the monitor has no segment key {quoted(key)}; {has}")
    spell = segments.speller(transaction, monitor)
    where, where_not = ([(k, spell(k, v)) for k, v in pairs] for pairs in (where, where_not))
    return Removal(start, end, where, where_not)


def _check_current(monitor: StoredMonitor, request: pb.RemoveRequest, shown: _Shown) -> None:
    """Raise unless the confirmation is unused, and no removal has overtaken it."""
    state = monitor.state
    if request.confirmation in state.confirmed:
        raise _AlreadyConfirmed
    overtaken = not request.ids and any(r.number > shown.removals_made for r in state.removals)
    if overtaken or state.removals_made - shown.removals_made >= REMEMBERED:
        raise Conflict(f"another removal has been made since this was shown, so {_LOOK_AGAIN}")
    if state.sweeping and not request.ids:
        raise Unavailable("an earlier removal is still going through the ids; try again soon")


def _confirm(
    monitor: StoredMonitor, request: pb.RemoveRequest, shown: _Shown, found: _Shown
) -> None:
    """Under the lock: raise if more would go than was shown, and else count the removal."""
    for name, then, now in zip(_Shown._fields, shown, found, strict=True):
        if now > then:
            advice = ". If they are still arriving, stop their sender or give an earlier `until`"
            raise Conflict(
                f"{now:,} {name} would go where {then:,} were shown, so {_LOOK_AGAIN}"
                + ("" if request.ids else advice)
            )
    state = monitor.state
    state.confirmed = [*state.confirmed, request.confirmation][-REMEMBERED:]
    state.removed += found.predictions + found.shadows


def _remove_ids(
    database: Database, seen: StoredMonitor, request: pb.RemoveRequest, shown: _Shown, time: Time
) -> _Shown:
    with monitors.changing(database, seen, time) as (transaction, monitor):
        _check_current(monitor, request, shown)
        erased = erase_ids(
            Context(transaction, monitor, time), _keys(transaction, monitor, request)
        )
        _confirm(monitor, request, shown, found := shown._replace(**erased._asdict()))
        monitor.state.removals_made += 1
        monitor.state.last_erasure = monitor.state.removals_made
    return found


def _remove_range(
    database: Database, seen: StoredMonitor, request: pb.RemoveRequest, shown: _Shown, time: Time
) -> _Shown:
    with database.read() as transaction:
        latest = monitors.load(transaction, seen.settings.name)
        removal = _removal(transaction, latest, request.selection, shown.start, shown.end)
        (cut := Cut(removal)).work_out(transaction, latest)
    with monitors.changing(database, seen, time) as (transaction, monitor):
        _check_current(monitor, request, shown)
        edges = [shown.start, shown.end]
        if Buckets.at(monitor.state.clock).start(edges).tolist() != edges:
            raise Conflict(f"the range's rows have been rolled up with others, so {_LOOK_AGAIN}")
        found = shown._replace(**cut.work_out(transaction, monitor)._asdict())
        if found.predictions or found.shadows:
            _check_ids_are_held(transaction, monitor, request, removal)
        _confirm(monitor, request, shown, found)
        cut.apply(transaction, monitor)
        begin_sweep(monitor.state, removal, time)
    return found
