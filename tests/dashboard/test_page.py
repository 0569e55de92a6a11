"""The page in headless Chromium, checked against scikit-learn and brute force."""

import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import confusion_matrix, ndcg_score, roc_auc_score

import fourfold
import support
from fourfold_server import LocalServer

MARKUP = "<img src=x onerror=alert(1)>"
LINK = '<a href="/x">b</a>&amp;'  # Plotly would make a link of this.


def panel(page, title):
    return page.get_by_role("region", name=title)


def tile(page, name):
    tiles = panel(page, "Headline metrics").locator(".tile")
    return tiles.filter(has=page.get_by_text(name, exact=True)).locator("strong")


def expect_matrix_at(page, fraud, threshold):
    counts = confusion_matrix(fraud.labels, fraud.scores >= threshold).ravel()
    cells = panel(page, "Threshold explorer").locator(".matrix td span")
    expect(cells).to_have_text([str(count) for count in counts])


def cost_at(fraud, threshold, fp, fn):
    flagged = fraud.scores >= threshold
    return fp * np.sum(flagged & ~fraud.labels) + fn * np.sum(~flagged & fraud.labels)


def slider_value(page):
    return float(page.get_by_role("slider").get_attribute("aria-valuenow"))


def test_the_threshold_moves_by_costs_by_typing_and_by_keyboard(page, fraud):
    page.goto(fraud.url)
    costs = panel(page, "Threshold explorer").get_by_role("row", name="Cost").get_by_role("cell")
    for fn in (4, 1.5):
        if fn != 4:
            page.get_by_label("Cost of a false negative").fill(str(fn))
        least = min(cost_at(fraud, threshold, 1, fn) for threshold in fraud.scores)
        expect(costs).to_have_text([f"{least:g}", f"{cost_at(fraud, 0.5, 1, fn):g}"])
        assert cost_at(fraud, slider_value(page), 1, fn) == least
        expect_matrix_at(page, fraud, slider_value(page))
    best = slider_value(page)

    page.get_by_label("Threshold", exact=True).fill("0.255")
    expect_matrix_at(page, fraud, 0.255)
    page.get_by_role("slider").press("ArrowRight")
    page.get_by_role("slider").press("ArrowRight")
    expect_matrix_at(page, fraud, 0.27)
    expect(page).to_have_url(f"{fraud.url}&fn=1.5&threshold=0.27")

    page.reload()
    expect_matrix_at(page, fraud, 0.27)
    expect(page.get_by_label("Cost of a false negative")).to_have_value("1.5")
    page.get_by_role("button", name="Back to the best").click()
    expect_matrix_at(page, fraud, best)


def test_dragging_moves_the_threshold_to_the_place_on_the_axis(page, fraud):
    page.goto(fraud.url)
    tick = panel(page, "Threshold explorer").locator(".xtick text").filter(has_text="0.8")
    tick.scroll_into_view_if_needed()
    label, slider = tick.bounding_box(), page.get_by_role("slider").bounding_box()
    page.mouse.move(slider["x"] + 20, slider["y"] + 50)
    page.mouse.down()
    page.mouse.move(label["x"] + label["width"] / 2, slider["y"] + 50, steps=3)
    expect_matrix_at(page, fraud, 0.8)
    page.wait_for_event("requestfinished", lambda request: "GetThreshold" in request.url)
    page.wait_for_timeout(200)
    assert slider_value(page) == 0.8, "a live update moved the slider while it was held"
    page.mouse.up()
    expect(page).to_have_url(f"{fraud.url}&threshold=0.8")


def test_segments_come_worst_first_and_filter_the_page(page, fraud):
    def auc(rows):
        return f"{roc_auc_score(fraud.labels[rows], fraud.scores[rows]):.3f}"

    page.goto(fraud.url)
    segments = panel(page, "Segments").get_by_role("link")
    expect(segments.first).to_have_text("BR")  # By expected cost, where higher is worse.
    expect(page.locator(".chart:has(.trace)")).to_have_count(6)
    page.get_by_label("Metric", exact=True).select_option("roc_auc")
    expect(segments).to_have_text(sorted(["BR", "DE", "US"], key=lambda c: auc(fraud.country == c)))

    segments.first.click()
    expect(tile(page, "roc_auc")).to_have_text(auc(fraud.country == "BR"))
    page.get_by_label("country", exact=True).select_option(label="DE")
    page.get_by_label("Time range").select_option("6h")
    expect(tile(page, "roc_auc")).to_have_text(auc((fraud.country == "DE") & (fraud.days_old == 0)))
    page.go_back()
    expect(tile(page, "roc_auc")).to_have_text(auc(fraud.country == "DE"))

    page.get_by_label("Intervals").select_option("bootstrap")
    expect(page.get_by_role("row", name=re.compile(r"^mcc 0.\d+ 0.\d+ to 0.\d+"))).to_be_attached()


def test_the_list_shows_verdicts_and_a_narrow_page_does_not_overflow(page, fraud):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(fraud.url)
    expect(page.locator(".chart:has(.trace)")).to_have_count(6)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="fourfold").click()
    expect(page.get_by_role("link", name=fraud.name)).to_contain_text("Fail")


def test_signing_in_keeps_the_token_out_of_addresses(page, tmp_path):
    reader, writer = "reader-0123456789abcdef", "writer-0123456789abcdef"
    (tmp_path / "tokens").write_text(f"{reader} read\n{writer} write\n")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    with LocalServer(tokens_file=tmp_path / "tokens") as server:
        with fourfold.Client(server.address, token=writer) as client:
            client.monitor("private").send([0.9, 0.1], [1, 0])
        page.goto(server.http_url)
        for token, problem in [("wrong", "not one of this server's"), (writer, "read scope")]:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_contain_text(problem)
        page.get_by_label("Token").fill(reader)
        page.keyboard.press("Enter")
        expect(page.get_by_role("link", name="private")).to_be_visible()
        page.reload()
        expect(page.get_by_role("link", name="private")).to_be_visible()
        assert not any(reader in address for address in [*addresses, page.url])
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_users_text_stays_text(page, server, client):
    client.apply_monitor(MARKUP, classes=[LINK, MARKUP], positive=MARKUP)
    client.monitor(MARKUP).send([0.9, 0.1], [MARKUP, LINK], segments={MARKUP: MARKUP})
    page.goto(server.http_url)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    for title in ("Confusion matrix", "Threshold explorer"):
        expect(panel(page, title).locator(".matrix tbody th")).to_have_text([LINK, MARKUP])
    expect(panel(page, "Classes").get_by_role("rowheader")).to_have_text([LINK, MARKUP])
    panel(page, "Segments").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_label(MARKUP, exact=True)).to_have_value(f"={MARKUP}")
    expect(page.locator("main img")).to_have_count(0)

    names = [f"{LINK}{MARKUP}{number}" for number in range(11)]
    client.apply_monitor("many", classes=names)
    client.monitor("many").send(labels=names, predicted=names)
    page.goto(f"{server.http_url}/#monitor=many")
    heat_map = panel(page, "Confusion matrix").locator(".chart")
    expect(heat_map.locator("image")).to_be_attached()
    expect(heat_map.locator("image")).to_have_css("image-rendering", "pixelated")
    heat_map.hover()
    expect(heat_map.locator(".hovertext")).to_contain_text(f"predicted as {LINK}{MARKUP}")
    expect(page.locator("main img, .chart a")).to_have_count(0)


def test_a_thousand_classes(page, server, client):
    names = [f"c{number}" for number in range(1000)]
    client.apply_monitor("big", classes=names)
    client.monitor("big").send(labels=[*names, "c7", "c7"], predicted=[*names, "c900", "c900"])
    page.goto(f"{server.http_url}/#monitor=big")
    expect(panel(page, "Confusion matrix").locator("tbody tr > *")).to_have_text(
        ["c7", "c900", "2"]
    )
    classes = panel(page, "Classes").get_by_role("rowheader")
    expect(classes).to_have_count(100)
    assert classes.all_text_contents()[:2] == ["c7", "c900"]
    page.get_by_label("Find a class").fill("c999")
    expect(classes).to_have_text(["c999"])
    expect(panel(page, "Over time").locator(".trace").first).to_be_attached()


def test_one_class_against_the_rest(page, server, client):
    scores = {"a": [0.7, 0.2, 0.1, 0.1], "b": [0.2, 0.7, 0.6, 0.1], "c": [0.1, 0.1, 0.3, 0.8]}
    client.monitor("teams").send(class_scores=scores, labels=["a", "b", "c", "c"])
    page.goto(f"{server.http_url}/#monitor=teams")
    cells = panel(page, "Confusion matrix").locator(".matrix td span")
    expect(cells).to_have_text(list("100010011"))
    page.get_by_label("Class", exact=True).select_option("c")
    expect(panel(page, "Threshold explorer").locator(".matrix td span")).to_have_text(list("2002"))


def test_ranked_lists(page, server, client):
    random = np.random.default_rng(1)
    scores, grades = random.random((50, 8)), random.integers(3, size=(50, 8))
    client.monitor("search").send_lists(scores=scores, relevance=grades)
    page.goto(f"{server.http_url}/#monitor=search")
    top_three = panel(page, "By depth").get_by_role("row", name="Top 3").get_by_role("cell")
    expect(top_three.first).to_have_text(f"{ndcg_score(grades, scores, k=3):.3f}")
    expect(panel(page, "Relevance by position").locator(".bars .point")).to_have_count(8)


def test_an_empty_server_shows_a_command_that_works(page, server):
    support.program("curl")
    page.goto(server.http_url)
    subprocess.run(["sh", "-c", page.locator("pre").first.inner_text()], check=True)
    expect(page.get_by_role("link", name="fraud")).to_contain_text("1.000")


def test_undefined_has_its_reason_and_new_rows_do_not_disturb_typing(page, server, client):
    monitor = client.monitor("young")
    monitor.send([0.1, 0.2], [0, 0])
    page.goto(f"{server.http_url}/#monitor=young")
    expect(tile(page, "roc_auc")).to_have_text("undefined")
    for title in ("Headline metrics", "Threshold explorer", "ROC"):
        expect(panel(page, title)).to_contain_text("both positive and negative labels")

    field = page.get_by_label("Cost of a false negative")
    field.clear()
    page.keyboard.type("2.")
    monitor.send([0.9], [1])
    expect(tile(page, "roc_auc")).to_have_text("1.000")
    expect(page.locator(".advice")).to_contain_text("The best threshold is 0.9")
    page.keyboard.type("5")
    expect(field).to_have_value("2.5")


@pytest.mark.parametrize(
    ("view", "problem"), [("monitor=absent", "absent"), ("monitor={}&last=soon", "soon")]
)
def test_a_bad_address_is_explained(page, fraud, shared_server, view, problem):
    page.goto(f"{shared_server.http_url}/#{view.format(fraud.name)}")
    expect(panel(page, "No report")).to_contain_text(problem)


def test_a_filter_that_is_refused_can_be_removed(page, fraud):
    page.goto(f"{fraud.url}&where.planet=Mars")
    expect(panel(page, "No report")).to_contain_text("planet")
    page.get_by_label("planet", exact=True).select_option(label="All")
    expect(tile(page, "label coverage")).to_have_text("100%")


def test_an_outage_is_shown_and_the_page_recovers(page, store):
    http = f"127.0.0.1:{support.free_port()}"
    with LocalServer(store, http=http) as server, fourfold.Client(server.address) as client:
        client.monitor("fraud").send([0.9, 0.1], [1, 0])
        page.goto(server.http_url)
        expect(page.get_by_role("link", name="fraud")).to_contain_text("1.000")
    page.get_by_label("Time range").select_option("1h")
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach the server")
    with LocalServer(store, http=http):
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.get_by_role("link", name="fraud")).to_contain_text("1.000")


def test_the_page_names_the_version_and_says_why_scores_are_not_pooled(
    page, fraud, shared_client, shared_server
):
    name = support.unique_name()
    shared_client.apply_monitor(name, threshold=0.5, gates=["roc_auc>=0.7"])
    for version, scale in (("1", 1), ("2", 1_000)):
        segments = {"version": version, "country": fraud.country}
        shared_client.monitor(name).send(scale * fraud.scores, fraud.labels, segments=segments)
    url = f"{shared_server.http_url}/#monitor={name}"
    page.goto(url)
    expect(tile(page, "roc_auc")).to_have_text("undefined")
    for title in ("Headline metrics", "Gates"):
        expect(panel(page, title)).to_contain_text("the versions score on different scales")
    expect(page.locator(".version")).to_have_text(["For version 2."] * 5)
    page.goto(f"{url}&where.version=1")
    expect(page.locator(".version")).to_have_text(["For version 1."] * 5)
