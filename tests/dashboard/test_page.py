"""The page in a headless browser, checked against scikit-learn and brute force."""

import os
import re
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from playwright.sync_api import expect
from sklearn.metrics import f1_score, ndcg_score, roc_auc_score

import fourfold
import support
from dashboard.pages import card, drawn, overflowing, overlapping_labels, panel, tile
from fourfold_server import LocalServer

MARKUP = "<img src=x onerror=alert(1)>"
LINK = '<a href="/x">b</a>&amp;'  # Plotly would make a link of this.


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


def test_a_filter_that_is_refused_can_be_removed(page, fraud):
    page.goto(f"{fraud.url}&where.planet=Mars")
    expect(panel(page, "No report")).to_contain_text("planet")
    page.get_by_label("planet", exact=True).select_option(label="All")
    expect(tile(page, "label coverage")).to_have_text("100%")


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
        expect(panel(page, title)).to_contain_text("versions score on different scales")
    expect(page.locator(".version")).to_have_text(["For version 2."] * 5)
    page.goto(f"{url}&where.version=1")
    expect(page.locator(".version")).to_have_text(["For version 1."] * 5)


def test_the_demo_leads_from_its_card_to_the_broken_country(page, demo):
    page.goto(demo.url)
    expect(page.locator(".head .badge")).to_have_text(["Fail", "Pass", "Pass"])
    failure = card(page, "fraud").get_by_role("listitem").first
    expect(failure).to_contain_text("roc_auc ≥ 0.9 in country BR")
    expect(failure).to_contain_text("It fails for version 1")
    expect(card(page, "fraud")).to_contain_text("8,000and 2,000 still due")

    page.get_by_label("Time range").select_option("7d")
    expect(card(page, "fraud")).to_contain_text("10,000")
    failure.click()
    expect(page.get_by_label("Time range")).to_have_value("7d")
    expect(panel(page, "Headline")).to_contain_text("labels of 2,000 newer rows are still due")
    segments = panel(page, "Segments")
    expect(segments.get_by_role("link").first).to_have_text("BR")
    expect(segments.locator(".badge")).to_have_text(["Fail", "Pass", "Pass", "Pass"])
    expect(panel(page, "Findings")).to_contain_text("The gate roc_auc>=0.9 fails in")
    total, broken, limit, _ = drawn(panel(page, "Over time"))["data"]
    assert (broken["name"], limit["y"]) == ("country BR", [0.9, 0.9])
    assert max(filter(None, broken["y"])) < min(filter(None, total["y"]))

    page.get_by_role("link", name="Show the latest rows").click()
    expect(panel(page, "Headline")).to_contain_text("What needs labels uses the 10,000 rows before")
    page.get_by_role("link", name="fourfold").click()
    expect(page).to_have_url(f"{demo.url}#last=7d&rows=latest")


def test_a_card_blames_a_version_only_for_the_rows_that_it_served(page, server, client):
    client.apply_monitor("rollout", gates=["recall>=0.9"])
    old, new = (client.monitor("rollout", version=each) for each in "12")
    old.send([0.9, 0.1] * 50, [1] * 100, ids=range(100))
    new.send([0.9] * 40, [1] * 40, ids=range(100, 140))
    for version in "23":
        shadow = client.monitor("rollout", version=version, shadow=True)
        shadow.send([0.1] * 100, [1] * 100, ids=range(100))
    page.goto(server.http_url)
    blame = card(page, "rollout").get_by_text("It fails for")
    expect(blame).to_have_text("It fails for version 1 (0.500).")


def test_two_versions_are_compared_in_pairs(page, fraud, shared_client, shared_server):
    name, ids = support.unique_name(), range(len(fraud.scores))
    old, new = (shared_client.monitor(name, version=each, shadow=each == "2") for each in "12")
    old.send(fraud.scores, fraud.labels, ids=ids)
    new.send(better := 0.9 * fraud.scores + 0.1 * fraud.labels, fraud.labels, ids=ids)
    auc = shared_client.compare(old, new, ["roc_auc"])["roc_auc"].difference
    gain = roc_auc_score(fraud.labels, better) - roc_auc_score(fraud.labels, fraud.scores)
    page.goto(f"{shared_server.http_url}/#monitor={name}")
    page.get_by_role("link", name="Compare versions").click()
    expect(panel(page, "Candidate against baseline")).to_contain_text("in pairs, on the 900 ids")
    cells = page.get_by_role("row", name="roc_auc").get_by_role("cell")
    expect(cells.first).to_have_text(f"{gain:+.3f}{auc.ci_low:+.3f} to {auc.ci_high:+.3f}")
    expect(cells.nth(1)).to_have_text("better")
    page.get_by_label("Baseline", exact=True).select_option("2")
    expect(panel(page, "No report")).to_contain_text("Choose two different versions")
    page.get_by_label("Candidate", exact=True).select_option("1")
    expect(cells.nth(1)).to_have_text("worse")


def test_a_rare_classes_recall_is_shown_over_time_and_by_segment(page, visit):
    labels = ["a"] * 100 + ["b"] * 100 + ["rare"] * 4
    predicted = ["a"] * 90 + ["b"] * 110 + ["rare", "a", "a", "a"]
    visit({}, labels=labels, predicted=predicted, segments={"shop": ["x", "y"] * 102})
    values = panel(page, "Segments").locator("td > span:first-child")
    expect(values).to_have_text(["0.000", "0.500"])
    assert drawn(panel(page, "Over time"))["data"][0]["y"] == [0.25]
    page.get_by_label("Of class").select_option("a")
    expect(values).to_have_text(["0.900", "0.900"])
    panel(page, "Classes").get_by_role("link", name="0.909").click()
    expect(page.get_by_label("Metric", exact=True)).to_have_value("precision[b]")
    expect(values).to_have_text(["0.909", "0.909"])


def test_gates_have_enough_digits_and_say_what_they_lack(page, visit):
    labels, predicted = [1] * 2_500 + [0] * 5, [1] * 2_249 + [0] * 256
    visit({"gates": ["recall>=0.9", "specificity>=0.5"]}, labels=labels, predicted=predicted)
    expect(panel(page, "Gates").get_by_role("listitem")).to_have_text(
        [
            "recall ≥ 0.90.8996Fail",
            "specificity ≥ 0.51.000Too little dataIt rests on 5 rows, and needs 30.",
        ]
    )
    expect(tile(page, "recall")).to_have_text("0.8996")
    expect(panel(page, "Findings")).to_contain_text("The gate recall>=0.9 fails")
    expect(panel(page, "Findings")).to_contain_text("The gate specificity ≥ 0.5 has no verdict")


def test_a_large_value_near_its_limit_gains_digits_and_loses_none(page, visit):
    settings = {"kind": "regression", "gates": ["mae<=12344.8"]}
    visit(settings, scores=[0] * 30, labels=[12_344.6] * 30)
    expect(tile(page, "mae")).to_have_text("12,344.6")


def test_a_gate_that_needs_no_labels_does_not_wait_for_them(page, visit):
    settings = {"label_delay": "30d", "gates": ["flag_rate<=0.1"]}
    times = time.time() - 86_400 * np.repeat([31.5, 0], 50)
    visit(settings, "&last=2d", scores=np.repeat([0.1, 0.9], 50), times=times)
    expect(page.locator(".name .badge")).to_have_text("Fail")
    expect(panel(page, "Gates").get_by_role("listitem")).to_have_text(
        ["flag_rate ≤ 0.1 in the latest rows1.000Fail", "flag_rate ≤ 0.10.000Pass"]
    )
    expect(panel(page, "Findings")).to_contain_text("fails in the latest rows")


def test_a_gate_across_segments_leads_to_its_line_and_the_rates_that_it_compares(page, visit):
    settings = {"gauges": {"segments": ["age"]}, "gates": ["flag_rate_ratio[0]>=0.8"]}
    scores, ages = [0.1] * 140 + [0.9] * 20, (["old"] * 40 + ["young"] * 40) * 2
    times = time.time() - 3_600 * np.repeat([12, 0], 80)
    visit(settings, scores=scores, segments={"age": ages}, times=times)
    gate = panel(page, "Gates").get_by_role("link").first
    expect(gate).to_have_text("flag_rate_ratio[0] ≥ 0.8 across age")
    gate.click()
    expect(panel(page, "Segments").get_by_role("row", name="young")).to_contain_text("0.750")
    expect(panel(page, "Over time").locator(".legend")).to_contain_text("across age")
    ratio, limit, _ = drawn(panel(page, "Over time"))["data"]
    assert (ratio["y"], limit["y"]) == ([1, None, 0.5], [0.8, 0.8])


def test_the_labels_of_charts_keep_apart_on_a_phone(page, visit):
    page.set_viewport_size({"width": 340, "height": 700})
    random, since = np.random.default_rng(0), time.time() // 86_400 * 86_400 - 86_400
    labels = random.random(500) < 0.3
    scores = 1 - 1e-5 * random.random(500) ** (1 + labels)  # Their ticks have many digits.
    view = f"&since={datetime.fromtimestamp(since, UTC).date()}"
    visit({}, view, scores=scores, labels=labels)
    for title in ("Threshold explorer", "Over time"):
        assert overlapping_labels(panel(page, title)) == []
    shown = page.locator(".handle").get_attribute("data-label")
    assert 1 - 1e-5 < float(shown.lstrip("≈")) < 1


def test_mature_rows_do_not_hide_that_traffic_has_stopped(page, server, client):
    client.apply_monitor("stopped", label_delay="30d", gates=["recall>=0.5"])
    times = time.time() - 86_400 * np.repeat([31.5, 10], 100)
    client.monitor("stopped").send([0.9, 0.1] * 100, [1, 0] * 100, times=times)
    page.goto(f"{server.http_url}/#last=2d")
    expect(card(page, "stopped")).to_contain_text("There are no rows since")
    card(page, "stopped").click()
    expect(panel(page, "Findings")).to_contain_text("There are no rows since")
    page.get_by_label("Time range").select_option("30d")
    expect(panel(page, "Findings")).to_contain_text("Nothing in these rows calls for attention")


def test_days_with_no_rows_are_a_finding_or_a_gap(page, visit):
    times = time.time() - 86_400 * np.repeat([14, 13, 3], 2)
    visit({}, "&metric=recall", scores=[0.9, 0.1] * 3, labels=[1, 0] * 3, times=times)
    expect(panel(page, "Findings")).to_contain_text("There are no rows in this range")
    page.get_by_label("Time range").select_option("30d")
    figure = drawn(panel(page, "Over time"))
    assert figure["data"][0]["y"] == [1, 1, None, 1]
    start, end = (
        datetime.fromisoformat(edge).replace(tzinfo=UTC).timestamp()
        for edge in figure["layout"]["xaxis"]["range"]
    )
    assert 30 <= (end - start) / 86_400 <= 31
    assert end > times.max() + 3 * 86_400


def test_a_range_is_understood_or_explained(page, visit, shared_server):
    noon = datetime(2025, 3, 1, 12, tzinfo=UTC).timestamp()
    times = [noon, noon + 86_400, time.time() - 10 * 86_400]
    name = visit({}, "&last=2w", labels=[1, 0, 1], predicted=[1, 0, 1], times=times).name
    rows = page.locator(".title .note")
    expect(rows).to_contain_text(" 1 predictions")
    page.get_by_label("Time range").select_option("custom")
    page.get_by_label("From (UTC)").press_sequentially("2025-03-02")
    page.keyboard.press("Enter")
    expect(rows).to_contain_text(" 2 predictions · 2025-03-02 00:00")
    for view, problem in [
        (f"{name}&last=soon", 'such as 90m, 6h, 7d or 2w, not "soon"'),
        (f"{name}&since=2025-02-30", 'like 2025-03-01 or 2025-03-01 12:00, not "2025-02-30"'),
        (f"{name}&rows=ripe", 'must be mature or latest or early, not "ripe"'),
        ("absent", "absent"),
    ]:
        page.goto(f"{shared_server.http_url}/#monitor={view}")
        expect(panel(page, "No report")).to_contain_text(problem)


def test_outcomes_that_are_not_known_are_not_shown_as_no_mistakes(page, visit):
    scores, labels = np.repeat([0.1, 0.9], 100), [0] * 90 + [1] * 10 + [None] * 100
    for settings, reason in [
        ({"unobserved": "flagged"}, "No outcome was observed"),
        ({"label_delay": "30d"}, "labels are still due"),
    ]:
        visit(settings, "&rows=latest", scores=scores, labels=labels)
        expect(panel(page, "Confusion matrix")).to_contain_text(reason)
        expect(panel(page, "Confusion matrix").get_by_role("table")).to_be_hidden()


def test_large_counts_and_long_names_stay_readable(page, visit):
    names = np.array([f"c{number}" for number in range(10)])
    columns = {"labels": names.repeat(10), "predicted": np.tile(names, 10)}
    segments = {"a_long_key_" * 5: ["a_long_value_" * 5] * 100}
    visit({}, **columns, weights=[888_888] * 100, segments=segments)
    cells = panel(page, "Confusion matrix").locator("tbody td")
    expect(cells).to_have_text(["888,888"] * 100)
    expect(panel(page, "Segments").get_by_role("link")).to_be_visible()
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert overflowing(cells) == []
        assert overflowing(panel(page, "Segments").locator(".scroll")) == []
        assert overflowing(page.locator("html")) == []


def test_the_worst_of_sixty_classes_is_shown_with_what_it_is_taken_for(page, visit):
    common = np.array([f"c{number}" for number in range(59)])
    labels = [*common.repeat(50), "rare", "rare"]
    predicted = [*np.roll(common.repeat(50), 5), "c7", "c7"]
    visit({}, labels=labels, predicted=predicted)
    worst = panel(page, "Confusion matrix").locator("tbody tr").first.locator("> *")
    expect(worst).to_have_text(["rare", "0.000", "c7", "100%"])


def test_an_empty_servers_examples_work_as_they_are_shown(page, tmp_path):
    support.program("curl")
    (tmp_path / "tokens").write_text(f"{(token := 'admin-0123456789abcdef')} admin")
    (tmp_path / "predictions.csv").write_text("score,label\n0.8,1\n")
    path = os.pathsep.join([str(Path(support.FOURFOLD).parent), os.environ["PATH"]])
    environment = {**os.environ, "FOURFOLD_TOKEN": token, "PATH": path}
    with LocalServer(tokens_file=tmp_path / "tokens") as server:
        page.goto(server.http_url)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("pre")).to_have_count(4)
        _, curl, python, command = page.locator("pre").all_inner_texts()
        assert server.address in python
        assert server.address in command
        for shell, code in [("sh", curl), (sys.executable, python), ("sh", command)]:
            subprocess.run([shell, "-c", code], check=True, cwd=tmp_path, env=environment)
        expect(card(page, "fraud").locator("strong")).to_have_text(["1.000", "4"])


def test_multilabel_classes_have_their_own_costs_and_thresholds(page, visit):
    random = np.random.default_rng(2)
    truth = random.random((200, 2)) < 0.3
    scores = np.round(0.4 * truth + 0.6 * random.random((200, 2)), 2)
    names = np.array(["hate", "spam"])
    settings = {
        "kind": "multilabel",
        "class_thresholds": {"spam": 0.3},
        "costs": {"fp": 1, "fn": 2},
        "class_costs": {"spam": {"fp": 1, "fn": 7}},
    }
    by_class = dict(zip(names, scores.T, strict=True))
    visit(settings, class_scores=by_class, labels=[names[row].tolist() for row in truth])
    micro = f1_score(truth, scores >= [0.5, 0.3], average="micro")
    expect(tile(page, "f1_micro")).to_have_text(f"{micro:.3f}")
    in_use = panel(page, "Threshold explorer").get_by_role("row", name="Threshold")
    for name, missed, threshold in [("hate", "2", "0.5"), ("spam", "7", "0.3")]:
        page.get_by_label("Class", exact=True).select_option(name)
        expect(page.get_by_label("Cost of a false negative")).to_have_value(missed)
        expect(in_use.get_by_role("cell").last).to_have_text(threshold)


def test_regression_shows_predicted_against_actual_and_the_most_biased_segment(page, visit):
    predicted, actual = np.repeat([10, 20, 30], 2), np.array([9, 12, 18, 23, 31, 39])
    visit({"kind": "regression"}, scores=predicted, labels=actual, segments={"city": [*"ababab"]})
    expect(tile(page, "mae")).to_have_text(f"{np.abs(predicted - actual).mean():.3f}")
    _, bands = drawn(panel(page, "Predicted against actual"))["data"]
    assert (bands["x"], bands["y"]) == ([10, 20, 30], [10.5, 20.5, 35])
    page.get_by_label("Metric", exact=True).select_option("bias")
    values = panel(page, "Segments").locator("td > span:first-child")
    expect(values).to_have_text(["-4.667", "0.667"])
