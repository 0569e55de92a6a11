import time
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import support

expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=support.program("chromium"), args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def page(browser):
    """A tab that fails its test on a script error, a dialog, a request to another host, or
    anything that the Content-Security-Policy refuses."""
    context = browser.new_context(viewport={"width": 1280, "height": 1000})
    page, faults = context.new_page(), []
    local = ("http://127.0.0.1:", "data:")
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    page.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
    yield page
    context.close()
    assert faults == []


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
    url = f"{shared_server.http_url}/#monitor={name}"
    return SimpleNamespace(
        name=name, url=url, scores=scores, labels=labels, country=country, days_old=days_old
    )
