"""One monitor's counts as one transaction sees them, for all the sums that are made in it."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, partial

from fourfold_server.state import StoredMonitor
from fourfold_server.store import bundles
from fourfold_server.store import counts as stored
from fourfold_server.store.bundles import Bundle
from fourfold_server.store.database import Transaction
from fourfold_server.tally import pairs
from fourfold_server.tally.counts import CHUNK_ENTRIES, Counts, in_chunks

_NOT_OF_ROWS = {*pairs.PARTS, "lost"}


class Snapshot:
    """What several sums are likely to need is read only once, as far as it fits in memory."""

    def __init__(self, transaction: Transaction, monitor: StoredMonitor) -> None:
        self.transaction, self.monitor = transaction, monitor
        self._kept: dict[Hashable, list[Counts]] = {}
        self._room = CHUNK_ENTRIES // 2

    def journal(self, after: int, of_lost_rows: bool) -> Iterable[Counts]:
        """What the commits since a position have added, to the lost rows or to the counted ones."""
        monitor = self.monitor
        if after >= monitor.state.journaled:
            return ()
        commits = stored.read_journal(self.transaction, monitor.id, after, monitor.state.journaled)
        if of_lost_rows:
            return (counts.only({"lost"}) for counts in commits)
        return self._once(after, lambda: (counts.without(_NOT_OF_ROWS) for counts in commits))

    def blocks(self, shards: Iterable[int], start: int, end: int) -> Iterator[Counts]:
        for shard in shards:
            yield from stored.read_shard(self.transaction, self.monitor.id, shard, start, end)

    def of_all_segments(
        self, start: int, end: int, may_be_summed: Callable[[Bundle], bool]
    ) -> Iterator[Counts]:
        """The counts of a range's blocks, and perhaps of other buckets beside it."""
        transaction, monitor = self.transaction, self.monitor.id
        if not self.monitor.state.folded:
            return
        for bundle in self._bundles:
            reaches_in = start < bundle.stop and bundle.start < end
            if may_be_summed(bundle) if bundle.is_summed else reaches_in:
                yield from bundles.read_blocks(transaction, monitor, start, bundle.start)
                yield from self._once(bundle, partial(bundles.read, transaction, monitor, bundle))
                start = bundle.stop
        yield from bundles.read_blocks(transaction, monitor, start, end)

    @cached_property
    def _bundles(self) -> list[Bundle]:
        return bundles.current(self.transaction, self.monitor.id)

    def _once(self, key: Hashable, read: Callable[[], Iterable[Counts]]) -> Iterator[Counts]:
        if key in self._kept:
            yield from self._kept[key]
            return
        kept, room = list[Counts](), self._room
        for chunk in in_chunks(read()):
            room -= len(chunk)
            kept = [*kept, chunk] if room >= 0 else []
            yield chunk
        if room >= 0:
            self._kept[key], self._room = kept, room
