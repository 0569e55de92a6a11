"""The server's end of one gRPC call: its reads, its writes and its abort."""

import asyncio
from contextlib import suppress
from typing import Any

import grpc

from fourfold_server.api.surge_guard import SurgeGuard
from fourfold_server.errors import RequestError, Unavailable

type Context = grpc.aio.ServicerContext[bytes, Any]

# Names the one monitor that an error concerns, so that a client can let its others go on.
_FAILED_MONITOR = "fourfold-failed-monitor-bin"
# gRPC sends errors as headers, and clients may refuse more than 8 KiB of those.
_MONITOR_BYTES, _MESSAGE_CHARACTERS = 1024, 2000
_SHORT_OF_MEMORY = "the server is short of memory; resend what has no ack"


class Call:
    def __init__(self, context: Context, guard: SurgeGuard) -> None:
        self._context, self._guard = context, guard
        self._unanswered = 0  # Messages that have been read, less those written.
        self._aborting: asyncio.Task[None] | None = None

    async def read(self) -> bytes | None:
        """None once the caller has sent its last. Raises `Unavailable` if the guard sheds it."""
        # gRPC would never free a message that arrives for a read that was cancelled.
        arrival = asyncio.shield(self._next_message())
        was_shed = False

        def shed() -> None:
            nonlocal was_shed
            was_shed = arrival.cancel()
            # gRPC goes on taking in the message until the call ends, so this cannot wait its turn.
            if was_shed and not self._unanswered:
                aborting = abort(self._context, Unavailable(_SHORT_OF_MEMORY))
                loop = asyncio.get_running_loop()
                self._aborting = asyncio.Task(aborting, loop=loop, eager_start=True)
                # It always raises, and a handler that is cancelled meanwhile will not look.
                self._aborting.add_done_callback(lambda task: task.cancelled() or task.exception())

        try:
            with self._guard.reading(shed):
                return await arrival
        except asyncio.CancelledError:
            if not was_shed or ((task := asyncio.current_task()) and task.cancelling()):
                raise
            raise Unavailable(_SHORT_OF_MEMORY) from None

    async def write(self, response: Any) -> None:
        await self._context.write(response)
        self._unanswered -= 1

    async def abort(self, error: RequestError) -> None:
        """Ends the call with this error, unless the guard has ended it already."""
        await (self._aborting or abort(self._context, error))

    async def _next_message(self) -> bytes | None:
        with suppress(grpc.aio.BaseError):  # The call has ended.
            if isinstance(message := await self._context.read(), bytes):
                self._unanswered += 1
                self._guard.check_if_due()
                return message
        return None


async def abort(context: Context, error: RequestError) -> None:
    """Sends the error as the call's status, and raises what gRPC expects of an aborted call."""
    trailers = [(_FAILED_MONITOR, error.monitor.encode()[:_MONITOR_BYTES])] if error.monitor else []
    await context.abort(
        grpc.StatusCode[error.code], str(error)[:_MESSAGE_CHARACTERS], tuple(trailers)
    )
