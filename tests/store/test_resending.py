import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import fourfold
from fourfold.v1 import metrics_pb2 as pb
from fourfold_server import LocalServer


def request(sequence, scores=(0.5,), producer="p"):
    rows = pb.Predictions(scores=scores)
    batch = pb.Batch(monitor="m", producer=producer, sequence=sequence, predictions=rows)
    return pb.SendRequest(batch=batch)


def test_batches_count_once_in_any_order(stub, client):
    sequences = [*range(1, 60), *range(1, 60, 3)]
    random.Random(4).shuffle(sequences)
    seen = set()
    for sequence in sequences:
        assert stub.Send(request(sequence)).ack.resent == (sequence in seen)
        seen.add(sequence)
    assert not stub.Send(request(1, producer="another")).ack.resent
    assert client.monitor("m").report().predictions == 60


def test_a_resend_repeats_its_errors_and_counts_nothing(stub, client):
    first, again = (stub.Send(request(1, [0.5, float("nan")])).ack for _ in range(2))
    assert (again.accepted, again.rejected, again.errors) == (1, 1, first.errors)
    status = client.get_monitor("m").status
    assert (status.accepted, status.rejected) == (1, 1)


def test_a_sequence_cannot_be_reused_for_other_rows(stub):
    stub.Send(request(1))
    with pytest.raises(grpc.RpcError, match="already used sequence 1"):
        stub.Send(request(1, [0.7]))


def test_two_replicas_join_and_count_each_id_once(postgres, clock):
    store = postgres.new_database()

    def produce(server, labels):
        with fourfold.Client(server.address) as client:
            for start in range(0, 2_000, 100):
                ids = range(start, start + 100)
                if labels:
                    client.monitor("m").send_labels(ids, [1] * 100)
                else:
                    client.monitor("m").send([0.9] * 100, ids=ids, segments={"start": start})
                clock.advance(3_600)
                server.run_upkeep()

    with LocalServer(store, clock=clock) as one, LocalServer(store, clock=clock) as other:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(produce, [one, other, one, other], [False, False, True, True]))
        for server in (one, other):
            with fourfold.Client(server.address) as client:
                report = client.monitor("m").report(by="start")
            assert (report["tp"], report.status.duplicates) == (2_000, 2_000)
            assert [part["tp"] for part in report.slices] == [100] * 20
