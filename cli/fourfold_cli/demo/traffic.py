"""Three simulated models: payment fraud, ticket routing and product search."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fourfold import Client

HOUR = 3600
DAY = 24 * HOUR
HISTORY = 7 * DAY

COUNTRIES = {"US": 0.35, "DE": 0.25, "GB": 0.2, "BR": 0.2}
# The model stops working in this country, this long before the demo starts.
BROKEN_COUNTRY, BROKEN_FOR = "BR", 3 * DAY
LONGEST_LABEL_DELAY = HOUR // 2
FRAUD_RATE = 0.03
# How far each version of the fraud model sets fraud apart, in standard deviations.
CHAMPION, CHALLENGER = "1", "2"
SEPARATIONS = {CHAMPION: 2.6, CHALLENGER: 2.8}
SHARED_NOISE = 0.9  # The share of their noise's variance that the versions have in common.
TEAMS = {"billing": 0.45, "delivery": 0.3, "returns": 0.2, "security": 0.05}
SHELF = 10

MONITORS: dict[str, dict[str, Any]] = {
    "fraud": {
        "classes": ["legit", "fraud"],
        "positive": "fraud",
        "threshold": 0.5,
        # A review costs 5. A missed fraud costs the payment and a fee of 15.
        "costs": {"fp": 5, "tp": 5, "fn": 15, "fn_share": 1},
        "gates": ["roc_auc>=0.9"],
        "label_delay": LONGEST_LABEL_DELAY,
        "gauges": {"segments": ["country"]},
    },
    "tickets": {
        "classes": list(TEAMS),
        "cost_matrix": {"security": {"billing": 20, "delivery": 20, "returns": 20}},
        "gates": ["f1_macro>=0.6"],
    },
    "search": {
        "ranking": {"cutoffs": [1, 3, 5, 10], "gains": {"click": 1, "purchase": 3}},
        "gates": ["ndcg@10>=0.4"],
    },
}


@dataclass
class Traffic:
    client: Client
    started: float
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(4))
    payments: int = 0
    labels_due: list[tuple[float, str, str]] = field(default_factory=list)

    def declare(self) -> None:
        for name, settings in MONITORS.items():
            self.client.apply_monitor(name, **settings)

    def send_history(self) -> None:
        # A few moments in each hour stand for all of it, which keeps the demo quick to start.
        moments = self.started - np.arange(0, HISTORY, HOUR // 2)
        self.send_payments(self.random.choice(moments, 60_000))
        self.send_labels(self.started)
        self.send_tickets(self.random.choice(moments[::6], 6_000))
        self.send_searches(self.random.choice(moments[::6], 4_000))

    def send_second(self, now: float) -> None:
        self.send_payments(np.full(20, now), label_delay=60)
        self.send_labels(now)
        self.send_tickets(np.full(3, now))
        self.send_searches(np.full(3, now))

    def send_payments(self, times: NDArray[Any], label_delay: float = LONGEST_LABEL_DELAY) -> None:
        random, size = self.random, len(times)
        country = self._pick(COUNTRIES, size)
        is_fraud = random.random(size) < FRAUD_RATE
        broken = (country == BROKEN_COUNTRY) & (times > self.started - BROKEN_FOR)
        ids = [f"payment-{n}" for n in range(self.payments, self.payments + size)]
        self.payments += size
        amounts = np.round(random.lognormal(4 + 0.5 * is_fraud, 0.8), 2)
        shared = random.normal(0, np.sqrt(SHARED_NOISE), size)
        for version, separation in SEPARATIONS.items():
            noise = random.normal(shared, np.sqrt(1 - SHARED_NOISE))
            signal = is_fraud * np.where(broken, 0.3, separation) + noise
            log_odds = np.log(FRAUD_RATE / (1 - FRAUD_RATE)) + separation * (
                signal - separation / 2
            )
            self.client.monitor("fraud", version=version, shadow=version == CHALLENGER).send(
                scores=np.round(1 / (1 + np.exp(-log_odds)), 4),
                ids=ids,
                times=times,
                amounts=amounts,
                segments={"country": country},
            )
        due = times + random.uniform(0.1, 1, size) * label_delay
        labels = np.where(is_fraud, "fraud", "legit")
        self.labels_due += zip(due.tolist(), ids, labels.tolist(), strict=True)

    def send_labels(self, now: float) -> None:
        if ready := [label for label in self.labels_due if label[0] <= now]:
            _, ids, labels = zip(*ready, strict=True)
            self.client.monitor("fraud").send_labels(ids, labels)
            self.labels_due = [label for label in self.labels_due if label[0] > now]

    def send_tickets(self, times: NDArray[Any]) -> None:
        team = self._pick(TEAMS, len(times))
        signal = self.random.normal(2.0 * (team[:, None] == list(TEAMS)))
        odds = np.exp(2.0 * signal) * list(TEAMS.values())
        shares = np.round(odds / odds.sum(axis=1, keepdims=True), 4)
        self.client.monitor("tickets").send(
            class_scores=dict(zip(TEAMS, shares.T, strict=True)),
            labels=team,
            times=times,
            segments={"channel": self._pick({"email": 0.6, "chat": 0.4}, len(times))},
        )

    def send_searches(self, times: NDArray[Any]) -> None:
        version = self._pick({"v1": 0.5, "v2": 0.5}, len(times))
        appeal = self.random.normal(size=(len(times), SHELF))
        noise = np.where(version == "v2", 0.8, 1.4)[:, None]
        self.client.monitor("search").send_lists(
            scores=self.random.normal(appeal, noise),
            relevance=np.select([appeal > 2, appeal > 1.1], [3.0, 1.0]),
            times=times,
            segments={"version": version},
        )

    def _pick(self, shares: dict[str, float], size: int) -> NDArray[np.str_]:
        return self.random.choice(list(shares), size, p=list(shares.values()))
