"""A hundred million ids in one monitor, beside its own rates at ten million."""

from benchmarks.harness import faster, memory, peak_megabytes, serving
from benchmarks.ids import Joined, measure

FEW, MANY = 10_000_000, 100_000_000


def run():
    with serving() as (server, client):
        joined = Joined(client, server.store)
        few = measure(joined.predict, joined.label, FEW)
        many = measure(joined.predict, joined.label, MANY, already=FEW)
        peak = peak_megabytes(server)
    for name, ours, before in zip(("Predictions", "Labels"), many, few, strict=True):
        yield faster(f"{name}, 100 M ids held", ours, "the rate at 10 M", before, 0.6)
    yield memory("Server memory, 100 M ids held", peak, 700)
