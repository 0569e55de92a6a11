"""Consumers and their server under random faults, while simulated rows without ids flow in.

Each message has a score of its own, so a row that is lost cannot hide behind one counted twice.
"""

import argparse
import random
import re
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
from sklearn.metrics import brier_score_loss, confusion_matrix

import fourfold
from consume.cluster import PARTITIONS, QUICK, Cluster
from support import ServerProcess, wait_until

MOST_CONSUMERS = 3
FAULTS = ["kill consumer", "kill server", "stop consumer", "freeze consumer", "add consumer"]


class Traffic:
    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, np.random.default_rng(seed)
        self.rows, self.bad = [], 0

    def write(self):
        scores = self.random.integers(4096, size=40) / 4096
        rows = [{"score": score, "label": int(self.random.random() < score)} for score in scores]
        self.cluster.write("scores", [*rows, b"{broken"])
        self.rows += rows
        self.bad += 1

    def flow(self, until):
        while not until.wait(0.05):
            self.write()


def run(faults, seed, pause):
    """Returns what happened. One consumer is of another group, and so always a second owner."""
    chance, cluster, happened = random.Random(seed), Cluster(), Counter()
    traffic, enough, started = Traffic(cluster, seed), threading.Event(), []
    traffic.write()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(ServerProcess(folder))
        client = stack.enter_context(fourfold.Client(server.address))
        monitor = client.monitor("m")

        def start(*options):
            consumer = cluster.consume(server.address, "m", "scores", *QUICK, *options)
            started.append(stack.enter_context(consumer))
            return consumer

        def counted():
            try:
                return sum(at for name, at in monitor.positions().items() if "/last-" not in name)
            except fourfold.Unavailable:
                return 0

        group, rival = [start(), start()], start("-Xgroup.id=rival")
        flowing = stack.enter_context(ThreadPoolExecutor(1)).submit(traffic.flow, enough)
        stack.callback(enough.set)
        wait_until(counted)
        for number, fault in enumerate(faults):
            time.sleep(chance.uniform(0, pause))
            assert all(each.poll() is None for each in group), [
                each.output[-300:] for each in group
            ]
            happened[fault] += 1
            place = chance.randrange(len(group))
            if fault == "kill server":
                server.kill()
                server.start()
            elif fault == "freeze consumer":  # Past its session, so that it wakes as a stale owner.
                group[place].send_signal(signal.SIGSTOP)
                time.sleep(7)
                group[place].send_signal(signal.SIGCONT)
            elif fault == "add consumer" and len(group) < MOST_CONSUMERS:
                group.append(start())
            else:
                group[place].send_signal(signal.SIGKILL if "kill" in fault else signal.SIGTERM)
                group[place] = start()
            if number == len(faults) // 2:  # From here on, the group alone must reach the end.
                assert rival.poll() is None, rival.output
                rival.kill()
        traffic_before = len(traffic.rows)
        wait_until(lambda: len(traffic.rows) > traffic_before)
        enough.set()
        flowing.result()
        wait_until(lambda: counted() >= len(traffic.rows) + traffic.bad, 90)

        scores, labels = np.array([(row["score"], row["label"]) for row in traffic.rows]).T
        report = monitor.report()
        assert (report.predictions, report.status.dropped) == (len(scores), traffic.bad)
        matrix = [list(row.counts) for row in report.confusion.rows]
        assert matrix == confusion_matrix(labels, scores >= 0.5).tolist()
        assert abs(report["brier"] - brier_score_loss(labels, scores)) < 1e-12
        assert len(monitor.positions()) == 2 * PARTITIONS  # Each has a witness.
        logs = [each.output for each in started]
        assert not [log for log in logs if "Traceback" in log]
        assignments = sum(len(re.findall("Reading scores", log)) for log in logs)
    return {**happened, "assignments": assignments, "rows": len(scores), "bad": traffic.bad}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chosen = random.Random(options.seed).choices(FAULTS, [3, 3, 1, 1, 1], k=options.faults)
    print("The counts equal the topic's:", run(chosen, options.seed, pause=10))
