"""How far each of a monitor's replayable sources has been counted."""

from collections.abc import Mapping

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.errors import NotFound, OverLimit
from fourfold_server.names import check_name
from fourfold_server.store import monitors
from fourfold_server.store.database import Database, Transaction

_MOST_IN_AN_ANSWER = 20_000  # Within the 4 MiB that a gRPC client takes by default.


def load(transaction: Transaction, monitor: int, source: str) -> int:
    sql = "SELECT position FROM positions WHERE monitor = ? AND source = ?"
    return int((transaction.one(sql, monitor, source.encode()) or [0])[0])


def save(transaction: Transaction, monitor: int, positions: Mapping[str, int]) -> None:
    if positions:
        transaction.run_many(
            """INSERT INTO positions VALUES (?, ?, ?) ON CONFLICT (monitor, source) DO UPDATE
            SET position = excluded.position""",
            [(monitor, source.encode(), position) for source, position in positions.items()],
        )


def with_prefix(database: Database, request: pb.GetPositionsRequest) -> pb.GetPositionsResponse:
    """A monitor that does not exist has none, since its first batch is yet to come."""
    if request.prefix:
        check_name("the prefix", request.prefix)
    # Sources are stored as bytes, which sort alike in every database. UTF-8 has no byte 255.
    first, limit = request.prefix.encode(), _MOST_IN_AN_ANSWER
    sql = "SELECT source, position FROM positions WHERE monitor = ? AND source >= ? AND source < ?"
    with database.read() as transaction:
        try:
            monitor = monitors.load(transaction, request.monitor)
        except NotFound:
            return pb.GetPositionsResponse()
        rows = transaction.all(f"{sql} LIMIT ?", monitor.id, first, first + b"\xff", limit + 1)
    if len(rows) > limit:
        raise OverLimit(f"over {limit:,} sources have this prefix; ask with a longer one")
    return pb.GetPositionsResponse(positions={bytes(name).decode(): at for name, at in rows})
