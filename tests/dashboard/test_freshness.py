"""Old numbers never pass for live ones. The page's clock moves only when a test moves it."""

import signal
import time

import pytest
from playwright.sync_api import expect

import fourfold
import support
from dashboard.pages import card


class Watcher:
    """A tab with a stopped clock."""

    def __init__(self, page):
        self.page, self._unanswered = page, set()
        self.banner, self.updated = page.get_by_role("alert"), page.locator("#updated")
        page.on("request", lambda request: self._unanswered.add(request))
        for event in ("requestfinished", "requestfailed"):
            page.on(event, lambda request: self._unanswered.discard(request))
        page.clock.install()
        page.clock.pause_at(time.time() + 60)

    def open(self, url):
        self.page.goto(url)
        self.page.clock.run_for(1)
        expect(self.updated).to_contain_text("Updated")
        return self.updated.inner_text()

    def within(self, seconds, condition):
        """Whether it comes to hold in so many seconds. Time waits for the server's answers."""
        for _ in range(seconds):
            self.page.clock.run_for(1_000)
            support.wait_until(lambda: self.page.wait_for_timeout(50) or not self._unanswered)
            if condition():
                return True
        return False


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    with support.ServerProcess(tmp_path_factory.mktemp("frozen")) as running:
        with fourfold.Client(running.address) as client:
            for name in ("fraud", "spam"):
                client.monitor(name).send([0.9, 0.1], [1, 0])
        yield running


def test_a_frozen_server_shows_within_seconds_and_so_does_its_return(new_tab, process):
    tab = Watcher(new_tab())
    before = tab.open(process.http_url)
    process.process.send_signal(signal.SIGSTOP)
    try:
        tab.page.clock.run_for(8_000)
        expect(tab.banner).to_contain_text(f"may be from {before.removeprefix('Updated ')}")
        tab.page.clock.run_for(17_000)
        expect(tab.banner).to_be_visible()
        expect(tab.updated).to_have_text(before)
    finally:
        process.process.send_signal(signal.SIGCONT)
    assert tab.within(8, tab.banner.is_hidden)
    back = tab.updated.inner_text()
    assert tab.within(8, lambda: tab.updated.inner_text() != back), "the stall slowed the polling"


def test_errors_show_within_seconds_and_stop_the_time_of_the_update(new_tab, process):
    tab = Watcher(new_tab())
    tab.open(process.http_url)
    busy = {"code": "RESOURCE_EXHAUSTED", "message": "too many queries"}
    for method, answer, said in [
        ("ListMonitors", lambda route: route.fulfill(status=500, body="<h1>Oops"), "status 500"),
        ("ListMonitors", lambda route: route.abort(), "Cannot reach the server"),
        ("GetReport", lambda route: route.fulfill(status=429, json=busy), "too many queries"),
    ]:
        before = tab.updated.inner_text()
        tab.page.route(f"**/{method}", answer)
        assert tab.within(5, tab.banner.is_visible)
        expect(tab.banner).to_contain_text(said)
        assert not tab.within(4, lambda: tab.updated.inner_text() != before)  # noqa: B023
        if method == "GetReport":
            expect(card(tab.page, "spam")).not_to_contain_text("1.000")
        tab.page.unroute(f"**/{method}")
        assert tab.within(5, tab.banner.is_hidden)
        expect(card(tab.page, "spam")).to_contain_text("1.000")
