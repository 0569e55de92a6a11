"""The little that the rest of the store needs from a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from fourfold_server.errors import Unavailable


class Raced(Unavailable):
    """Another replica got there first. The transaction is undone, and can be tried again."""


class StoreFailed(Unavailable):
    """The store as a whole cannot be used just now: it is down, full or read-only."""


class StoreTimedOut(Unavailable):
    """One statement waited too long for a lock, or ran too long. Others may still work."""


class Transaction(ABC):
    """Runs SQL that marks parameters with `?`, and what differs between databases with braces:

    {numbers}   a table of (key, value): position and number, from a JSON array parameter
    {listed}    numbers as a JSON array
    {bytes}     the type of bytes
    {locked}    ends a SELECT whose rows no other writer may touch until the commit
    {row_key}   the type of a 64-bit primary key by which rows are found fastest
    {fence}     statements after which replicas of an earlier format can no longer write
    {retire}    begins a statement that does away with a table of an earlier format
    {tables}    a query for the names of the tables
    {as_is}     a statement that stops the database from compressing counts, which already are
    {impatient} a statement after which the transaction waits only a moment for any lock
    {alone}     a statement that waits until no other transaction has run it
    """

    dialect: Mapping[str, str]

    @abstractmethod
    def run(self, sql: str, *parameters: object) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def run_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    @abstractmethod
    def all(self, sql: str, *parameters: object) -> list[Any]: ...

    @abstractmethod
    def each(self, sql: str, *parameters: object) -> Iterator[Any]:
        """The rows, without holding them all in memory."""

    @abstractmethod
    def joined(self, rows: str, *parameters: object) -> bytes:
        """The bytes in the column `data` of these rows, as they follow FROM, end to end."""

    @abstractmethod
    def attempt(self) -> AbstractContextManager[None]:
        """A part of the transaction that can fail, as by `DamagedData`, and be undone alone."""

    def one(self, sql: str, *parameters: object) -> Any:
        rows = self.all(sql, *parameters)
        return rows[0] if rows else None

    def shred(self, sql: str, *parameters: object) -> int:
        """Run a DELETE and, if the database can, overwrite the room that it frees."""
        return self.run(sql, *parameters)

    def purge_log(self) -> None:  # noqa: B027
        """Have the database empty its log of earlier versions soon after the commit, if it can."""


class Database(ABC):
    """Transactions commit when they end. They fail with `Unavailable` or `DamagedData`."""

    name: str  # For messages; it holds no password.

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """One unchanging view of the store."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Transaction]:
        """Durable once the block has ended."""

    @abstractmethod
    def is_synchronous(self) -> bool | None:
        """Whether a commit waits for a copy on another machine; None if there can be none."""

    @abstractmethod
    def tidy(self) -> None:
        """Housekeeping that the database does not do by itself."""

    @abstractmethod
    def reclaim(self, size: int) -> None:
        """Hear that pages of ids of about so many bytes were deleted, and can be used again."""

    @abstractmethod
    def close(self) -> None: ...
