"""A monitor that has no rows can still change its kind, whatever has passed through it."""

import pytest


@pytest.mark.parametrize("served", ["x", "another"])
def test_a_retracted_class_label_does_not_hinder_lists(server, client, clock, served):
    monitor = client.monitor("m")
    monitor.send_labels(["x"], ["cat"])
    monitor.retract_labels(["x"])
    monitor.send_lists([["u", "v"]], ids=[served])
    monitor.send_lists([["u", "v"]], [[0, 1]], ids=["y"])
    assert (monitor.report()["mrr"], monitor.report().status.waiting) == (0.25, 1)
    clock.advance(100 * 86_400)
    server.run_upkeep()
    assert monitor.report().status.waiting == 0
