import os
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import fourfold
import support
from fourfold_cli.demo.traffic import Traffic
from fourfold_server import LocalServer

expect.set_options(timeout=30_000)

WIDE = {"width": 1280, "height": 1000}
THROW_ON_VIOLATION = """addEventListener("securitypolicyviolation", (event) => {
    throw new Error(`the policy refused ${event.blockedURI} for ${event.violatedDirective}`);
})"""


# Playwright keeps an event loop running in this thread, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        if os.environ.get("TEST_BROWSER") == "firefox":
            # This channel drives a stock Firefox, over WebDriver BiDi.
            path = support.program("firefox-esr")
            launched = playwright.firefox.launch(executable_path=path, channel="moz-firefox")
        else:
            path, arguments = support.program("chromium"), ["--disable-gpu", "--disable-quic"]
            launched = playwright.chromium.launch(executable_path=path, args=arguments)
        yield launched
        launched.close()


@contextmanager
def watched_tab(browser, **options):
    """A tab, and a list of its script errors, dialogs, requests to other hosts, and anything that
    the Content-Security-Policy refuses."""
    context = browser.new_context(viewport=WIDE, **options)
    page, faults = context.new_page(), []
    local = ("http://127.0.0.1:", "data:")
    page.add_init_script(THROW_ON_VIOLATION)
    page.on("pageerror", lambda error: faults.append(f"{error.message} {error.stack}"))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
    yield page, faults
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def shared_tab(browser):
    with watched_tab(browser) as tab:
        yield tab


@pytest.fixture
def page(shared_tab):
    """Tests share a tab, since loading the chart library takes longer than most of them do."""
    page, faults = shared_tab
    yield page
    page.evaluate("location.hash = 'monitor=between-tests'")
    page.set_viewport_size(WIDE)
    found, faults[:] = faults[:], []
    assert found == []


@pytest.fixture
def new_tab(browser):
    """Opens a tab of the test's own, for a locale, a touch screen or a fake clock."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(watched_tab(browser, **options))[0]


@pytest.fixture
def visit(page, shared_client, shared_server):
    """Declares a monitor, sends it rows, opens its page, and returns the client's handle."""

    def visit(settings, view="", **columns):
        name = support.unique_name()
        shared_client.apply_monitor(name, **settings)
        (monitor := shared_client.monitor(name)).send(**columns)
        page.goto(f"{shared_server.http_url}/#monitor={name}{view}")
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        return monitor

    return visit


@pytest.fixture(scope="session")
def demo():
    """The demo's monitors, with the last day and a half of its simulated traffic."""
    with LocalServer() as server, fourfold.Client(server.address) as client:
        traffic = Traffic(client, now := time.time())
        moments = now - 3_600 * np.array([0, 2, 8, 14, 20, 36])
        traffic.declare()
        traffic.send_payments(np.repeat(moments, 2_000))
        traffic.send_labels(now)
        traffic.send_tickets(np.repeat(moments, 100))
        traffic.send_searches(np.repeat(moments, 50))
        yield SimpleNamespace(url=f"{server.http_url}/", client=client)


@pytest.fixture(scope="module")
def fraud(shared_client, shared_server):
    """Simulated payments from three days. The scores mean nothing in Brazil."""
    random, size = np.random.default_rng(7), 900
    labels = random.random(size) < 0.3
    country = random.choice(["BR", "DE", "US"], size)
    scores = np.round(1 / (1 + np.exp(1 - random.normal(2.5 * labels * (country != "BR")))), 2)
    days_old = random.integers(3, size=size)
    name = support.unique_name()
    shared_client.apply_monitor(name, costs={"fp": 1, "fn": 4}, gates=["roc_auc>=0.99"])
    shared_client.monitor(name).send(
        scores, labels, segments={"country": country}, times=time.time() - 86_400 * days_old
    )
    url = f"{shared_server.http_url}/#monitor={name}&last=all"
    return SimpleNamespace(
        name=name, url=url, scores=scores, labels=labels, country=country, days_old=days_old
    )
