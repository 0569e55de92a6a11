"""Starting the whole server, and stopping it without losing anything."""

import asyncio
import ctypes
import gc
import importlib
import logging
import platform
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from fourfold_server import limits
from fourfold_server.api import logs
from fourfold_server.api.grpc_server import GrpcServer
from fourfold_server.api.http_server import HttpServer
from fourfold_server.api.listening import listening
from fourfold_server.api.service import Service
from fourfold_server.clock import Clock
from fourfold_server.errors import Invalid, RequestError, StartupError, Unavailable
from fourfold_server.ingest.applying import Change
from fourfold_server.names import quoted
from fourfold_server.settings import Settings
from fourfold_server.store import monitors, open_store
from fourfold_server.store.ids.filters import FILTERS

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Running:
    address: str
    http_url: str
    service: Service
    http: HttpServer


@asynccontextmanager
async def running(settings: Settings, clock: Clock) -> AsyncIterator[Running]:
    """Open the store and serve both ports for the length of the block, then drain and close."""
    async with AsyncExitStack() as stack:
        ports = stack.enter_context(listening(settings))
        FILTERS.budget = settings.id_filter_memory * limits.MIB
        database = open_store(settings.store)
        stack.callback(database.close)
        with database.read() as transaction:
            states = [monitor.state for monitor in monitors.load_all(transaction)]
        if recorded := max((state.trusted_time or state.clock for state in states), default=0):
            clock.resume_from(recorded)
        service = Service(database, clock)
        stack.push_async_callback(service.close)
        await _apply_file(service, settings)
        http = HttpServer(service, settings, ports)
        stack.push_async_callback(http.stop)
        await http.start()
        grpc = GrpcServer(service, settings, ports)
        await grpc.start()
        stack.push_async_callback(grpc.stop)
        stack.callback(service.draining.set)
        scheme = "https" if ports.tls else "http"
        yield Running(str(ports.grpc), f"{scheme}://{ports.http}", service, http)


async def _apply_file(service: Service, settings: Settings) -> None:
    """Apply each entry on its own, so that one which cannot be applied stops nothing else."""
    faults = dict(settings.unreadable_monitors)
    names = Counter(monitor.name for monitor in settings.monitors)
    for monitor in settings.monitors:
        try:
            if names[monitor.name] > 1:
                raise Invalid("the file declares it more than once")
            await service.apply([Change(monitor, at_start=True)])
        except Unavailable as error:
            raise StartupError(f"monitor {monitor.name!r}: {error}") from error
        except RequestError as error:
            faults[monitor.name] = str(error)
    for name, fault in faults.items():
        _log.error("the file's entry for monitor %s was not applied: %s", quoted(name), fault)
    service.unapplied = list(faults)


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT, then acknowledge what has been read, and return."""

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            # Not the loop's own add_signal_handler, which Windows lacks.
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        async with running(settings, Clock()) as server:
            _log.info("serving gRPC on %s and HTTP on %s", server.address, server.http_url)
            await stop.wait()
            _log.info("draining")

    logs.configure(settings.log_format)
    _tune_process()
    run(main())


def _tune_process() -> None:
    importlib.import_module("numpy.ma")  # Else `np.unique` would, in the first report.
    gc.freeze()  # What has been imported stays, so the garbage collector can pass it over.
    # The default of 5 ms would be added to an ack each time that a query holds the GIL.
    sys.setswitchinterval(0.0005)
    if platform.libc_ver()[0] == "glibc":
        # Reuse the memory of one commit's arrays for the next, in place of faulting it in anew.
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8  # As malloc.h numbers them.
        tuning = {trim_threshold: 64 << 20, mmap_threshold: 32 << 20, arena_max: 1}
        for option, value in tuning.items():
            ctypes.CDLL(None).mallopt(option, value)
