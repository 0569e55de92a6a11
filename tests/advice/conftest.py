from metrics.conftest import calibrated, monitor, new_monitor, rng  # noqa: F401
