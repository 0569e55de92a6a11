"""How this process is doing, as opposed to the models that it watches."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import prometheus_client as prometheus

from fourfold_server.errors import RequestError

_log = logging.getLogger(__name__)

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Internal(RequestError):
    code = "INTERNAL"


class Telemetry:
    """The server's own Prometheus metrics. None is touched for each batch of a stream."""

    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.commits = prometheus.Histogram(
            "fourfold_commit_duration_seconds",
            "The time to count and commit one group of batches.",
            buckets=_SECONDS,
            registry=registry,
        )
        self._durations = prometheus.Histogram(
            "fourfold_request_duration_seconds",
            "The time to answer a unary RPC, over gRPC or HTTP.",
            ["method"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._requests = prometheus.Counter(
            "fourfold_requests",
            "RPCs that have ended, over gRPC or HTTP, by status.",
            ["method", "code"],
            registry=registry,
        )
        self.bytes_in_flight = prometheus.Gauge(
            "fourfold_in_flight_bytes", "Batches that wait for their commit.", registry=registry
        )
        self.streams = prometheus.Gauge(
            "fourfold_open_streams", "Open Ingest and WatchReport streams.", registry=registry
        )

    def exposition(self) -> bytes:
        return prometheus.generate_latest(self)

    def collect(self) -> Iterator[prometheus.Metric]:
        """The metrics, less the `_created` series that the library turns off only globally."""
        for family in self._registry.collect():
            family.samples = [s for s in family.samples if not s.name.endswith("_created")]
            yield family

    @contextmanager
    def request(self, method: str, timed: bool = True) -> Iterator[None]:
        """Count an RPC. A bug in it is logged, and leaves as an error that is fit for callers."""
        code, started = "CANCELLED", time.perf_counter()
        try:
            yield
            code = "OK"
        except RequestError as error:
            code = error.code
            raise
        except ConnectionError:
            raise  # The caller has gone.
        except Exception as error:
            code = Internal.code
            _log.exception("%s failed", method)
            raise Internal("the server failed; its log says why") from error
        finally:
            self._requests.labels(method, code).inc()
            if timed:
                self._durations.labels(method).observe(time.perf_counter() - started)
