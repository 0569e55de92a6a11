"""Three replicas and their producers, put through seeded faults. `make faults` runs this.

The seed fixes the kinds and lengths of the faults. Which rows they strike is up to the scheduler.
"""

import argparse
import json
import logging
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import fourfold
import support
from fourfold.v1 import metrics_pb2 as pb
from operations.rig import Balancer, fetch

MONITOR = "fraud"
COUNTRIES = ("DE", "FR", "JP")
PRODUCERS = 4


class Producer:
    """Logs simulated rows without pause, and keeps its own ledger of them.

    Labels go by a second client, and so often to another replica, before or after their rows.
    A challenger scores some of the same ids in the shadow, and some labels are corrected.
    """

    def __init__(self, address, seed):
        self._random, self._name = random.Random(seed), f"p{seed}"
        # A short timeout makes the clients give up on a silent stream within a fault.
        self.clients = [fourfold.Client(address, timeout=3) for _ in range(2)]
        self._rows = self.clients[0].monitor(MONITOR, version="champion")
        self._labels = self.clients[1].monitor(MONITOR)
        self._shadows = self.clients[1].monitor(MONITOR, version="challenger", shadow=True)
        self._later = []
        self.cells = Counter()  # By country, label and decision.
        self.shadow_cells = Counter()  # By label and decision.
        self.logged = self.late_labels = self.recent = 0

    def run(self, stop):
        while not stop.wait(0.02):
            self._random.shuffle(self._later)
            due, self._later = self._later[:12], self._later[12:]
            for action in due:
                action()
            for _ in range(10):
                self._one_row()
        for action in self._later:
            action()

    def _one_row(self):
        draw = self._random
        score, country = draw.random(), draw.choice(COUNTRIES)
        label, id_ = int(draw.random() < score), f"{self._name}-{self.logged}"
        age = draw.choice([0, 0, 3e5])
        row = {"segments": {"country": country}, "time": time.time() - age}
        self.recent += not age
        story = draw.choice(["labelled", "labelled", "label later", "label first", "no label"])
        self.logged += 1
        self.cells[country, None if story == "no label" else label, int(score >= 0.5)] += 1
        if story == "labelled":  # With no id, only its batch's number keeps it from counting twice.
            self._rows.log(score, label=label, **row)
            return
        steps = [partial(self._rows.log, score, id=id_, **row)]
        if story != "no label":
            steps.append(partial(self._labels.label, id_, label, time=row["time"]))
            if draw.random() < 0.3:  # The label that it corrects, which may well arrive after it.
                wrong = partial(self._rows.label, id_, 1 - label, time=row["time"] - 1)
                steps.append(wrong)
        self.late_labels += len(steps) - 1
        if draw.random() < 0.5:
            steps.append(partial(self._shadows.log, other := draw.random(), id=id_, **row))
            self.shadow_cells[None if story == "no label" else label, int(other >= 0.5)] += 1
        steps.pop(story == "label first")()
        self._later += steps


class Cluster:
    def __init__(self, stack, postgres, replicas, seed):
        folder, url = Path(stack.enter_context(TemporaryDirectory())), postgres.new_database()
        self.postgres, self.random = postgres, random.Random(seed)
        self.url, self._clock = url, support.SystemClock(folder)
        self.replicas = [
            support.ServerProcess(folder, "--store", url, environment=self._clock.environment)
            for _ in range(replicas)
        ]
        for replica in self.replicas:
            stack.callback(lambda replica=replica: replica.process and replica.kill())
        with ThreadPoolExecutor() as pool:
            list(pool.map(support.ServerProcess.start, self.replicas))
        addresses = [replica.address for replica in self.replicas]
        self.balancer = stack.enter_context(closing(Balancer(addresses, seed)))
        self.producers = [Producer(self.balancer.address, seed + n) for n in range(PRODUCERS)]
        self.clients = [client for producer in self.producers for client in producer.clients]
        for client in self.clients:
            stack.callback(client.close, 0)

    @contextmanager
    def under_load(self):
        stop = threading.Event()
        with ThreadPoolExecutor(PRODUCERS) as pool:
            runs = [pool.submit(producer.run, stop) for producer in self.producers]
            try:
                self.wait_for_acks()
                yield
            finally:
                stop.set()
        for run in runs:
            run.result()

    def wait_for_acks(self):
        for client in self.clients:
            delivery = client.flush(60)
            assert delivery, delivery

    def _busy_replica(self):
        chance, busy = self.random.random(), support.wait_until(self.balancer.in_use)
        return next(r for r in self.replicas if r.address == busy[int(chance * len(busy))])

    def kill(self):
        replica = self._busy_replica()
        replica.kill()
        replica.start()

    def freeze(self):
        """Its clients resend elsewhere, and then it wakes with the same batches in hand."""
        replica = self._busy_replica()
        # Now and then past the 10 s after which PostgreSQL takes a frozen replica's locks away.
        seconds = 12 if self.random.random() < 0.1 else self.random.uniform(0.5, 2)
        replica.process.send_signal(signal.SIGSTOP)
        self.balancer.ready.remove(replica.address)
        time.sleep(0.3)
        self.balancer.cut(replica.address)
        time.sleep(seconds)
        replica.process.send_signal(signal.SIGCONT)
        self.balancer.ready.append(replica.address)

    def lose_acks(self):
        before, self.balancer.losing_answers = self.balancer.bytes_lost, True
        support.wait_until(lambda: self.balancer.bytes_lost > before)
        time.sleep(self.random.uniform(0.3, 0.8))
        self.balancer.losing_answers = False
        self.balancer.cut()

    def restart_postgres(self):
        self.postgres.crash()
        time.sleep(self.random.uniform(0, 0.5))
        self.postgres.start()

    def jump_clocks(self):
        """For longer than upkeep sleeps. Now and then a replica starts under the wrong clock."""
        self._clock.set_wrong_by(self.random.choice([9, 400, -9, -400]) * 86_400)
        if self.random.random() < 0.3:
            self.kill()
        time.sleep(6)
        self._clock.set_wrong_by(0)

    def inject_errors(self):
        """Errors that the server cannot know the meaning of, or that look like damage."""
        code = self.random.choice(["division_by_zero", "data_corrupted", "undefined_table"])
        table = self.random.choice(["journal", "id_pages", "producers"])
        support.run_sql(
            self.url,
            f"""CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF random() < 0.7 THEN RAISE 'injected' USING ERRCODE = '{code}'; END IF;
                RETURN NULL;
            END $$;
            CREATE TRIGGER fail AFTER INSERT ON {table} EXECUTE FUNCTION fail()""",
        )
        time.sleep(self.random.uniform(0.5, 1.5))
        support.run_sql(self.url, "DROP FUNCTION fail CASCADE")

    def make_read_only(self):
        self.postgres.configure("default_transaction_read_only", "on")
        replica = self._busy_replica()
        support.wait_until(lambda: fetch(f"{replica.http_url}/readyz").status == 503)
        self.postgres.configure("default_transaction_read_only", "off")

    def check_ledger(self):
        """Every replica's counts equal those of the producers. Returns the number of rows."""
        self.wait_for_acks()
        cells = sum((producer.cells for producer in self.producers), Counter())
        shadows = sum((producer.shadow_cells for producer in self.producers), Counter())
        predictions = cells.total() + shadows.total()
        rows = predictions + sum(producer.late_labels for producer in self.producers)
        waiting = sum(count for (_, label, _), count in cells.items() if label is None)
        for replica in self.replicas:
            support.wait_until(lambda r=replica: fetch(f"{r.http_url}/readyz").status == 200)
            request = pb.GetReportRequest(selection={"monitor": MONITOR}, by=["country"])
            report = support.stub_for(replica.address).GetReport(request)
            status = report.status
            assert (status.predictions, status.accepted) == (predictions, rows), status
            assert report.total.predictions == cells.total()
            assert (status.waiting, status.unmatched_labels) == (waiting, 0), status
            assert (status.duplicates, status.rejected, status.dropped) == (0, 0, 0), status
            for country, found in zip(COUNTRIES, report.slices, strict=True):
                matrix = [[cells[country, actual, flag] for flag in (0, 1)] for actual in (0, 1)]
                assert [row.counts for row in found.confusion.rows] == matrix, country
                assert found.predictions == sum(n for key, n in cells.items() if key[0] == country)
            challenger = support.stub_for(replica.address).GetReport(
                pb.GetReportRequest(selection={"monitor": MONITOR, "version": "challenger"})
            )
            matrix = [[shadows[actual, flag] for flag in (0, 1)] for actual in (0, 1)]
            assert [row.counts for row in challenger.total.confusion.rows] == matrix
            assert challenger.total.predictions == shadows.total()
            recent = support.stub_for(replica.address).GetReport(
                pb.GetReportRequest(selection={"monitor": MONITOR, "last": {"seconds": 86_400}})
            )
            assert recent.total.predictions == sum(producer.recent for producer in self.producers)
            log = replica.log.read_text()
            unexpected = [t for t in log.split("Traceback")[1:] if "injected" not in t]
            assert not unexpected, log
        return rows


KINDS = (
    Cluster.kill,
    Cluster.freeze,
    Cluster.lose_acks,
    Cluster.restart_postgres,
    Cluster.jump_clocks,
    Cluster.inject_errors,
    Cluster.make_read_only,
)


def run(faults, seed):
    with ExitStack() as stack:
        cluster = Cluster(stack, stack.enter_context(support.Postgres()), replicas=3, seed=seed)
        schedule = [KINDS[number % len(KINDS)] for number in range(faults)]
        cluster.random.shuffle(schedule)
        with cluster.under_load():
            for number, fault in enumerate(schedule, 1):
                print(f"{number}/{faults} {fault.__name__}", flush=True)
                fault(cluster)
                cluster.wait_for_acks()
        rows = cluster.check_ledger()
        ((state,),) = support.run_sql(cluster.url, "SELECT state FROM monitors")
        ids = json.loads(state)["ids"]
        assert len(ids["runs"]) < ids["last_number"] / 2, "the ids were hardly merged"
    print(f"After {faults} faults, all replicas count the {rows:,} rows of the ledger once each.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    logging.getLogger("fourfold").setLevel(logging.ERROR)  # Clients warn of each outage.
    run(**vars(parser.parse_args()))
