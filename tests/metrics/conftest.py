import numpy as np
import pytest

import support


@pytest.fixture
def new_monitor(shared_client):
    """Makes a monitor on the shared server, declared if there are settings."""

    def make(**settings):
        name = support.unique_name()
        if settings:
            shared_client.apply_monitor(name, **settings)
        return shared_client.monitor(name)

    return make


@pytest.fixture
def monitor(new_monitor):
    return new_monitor()


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def calibrated(rng):
    """Simulates scores that are the true chance of the label."""

    def simulate(rows, centre=0.0, spread=2.0):
        scores = 1 / (1 + np.exp(-rng.normal(centre, spread, rows)))
        return scores, (rng.random(rows) < scores).astype(int)

    return simulate
