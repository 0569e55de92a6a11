"""The threshold explorer, checked against brute force and the client's answers."""

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import confusion_matrix

from dashboard.pages import drawn, panel


def explorer(page):
    return panel(page, "Threshold explorer")


def field(page, label):
    return page.get_by_label(label, exact=True)


def expect_matrix_at(page, fraud, threshold):
    counts = confusion_matrix(fraud.labels, fraud.scores >= threshold).ravel()
    cells = explorer(page).locator(".matrix td span")
    expect(cells).to_have_text([str(count) for count in counts])


def cost_at(fraud, threshold, fp, fn):
    flagged = fraud.scores >= threshold
    return fp * np.sum(flagged & ~fraud.labels) + fn * np.sum(~flagged & fraud.labels)


def slider_value(page):
    return float(page.get_by_role("slider").get_attribute("aria-valuenow"))


def test_the_threshold_moves_by_costs_by_typing_and_by_keyboard(page, fraud):
    page.goto(fraud.url)
    costs = explorer(page).get_by_role("row", name="Cost").get_by_role("cell")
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
    tick = explorer(page).locator(".xtick text").last
    threshold = float(tick.text_content())
    tick.scroll_into_view_if_needed()
    label, slider = tick.bounding_box(), page.get_by_role("slider").bounding_box()
    page.mouse.move(slider["x"] + 20, slider["y"] + 50)
    page.mouse.down()
    page.mouse.move(label["x"] + label["width"] / 2, slider["y"] + 50, steps=3)
    expect_matrix_at(page, fraud, threshold)
    page.wait_for_event("requestfinished", lambda request: "GetThreshold" in request.url)
    page.wait_for_timeout(200)
    assert slider_value(page) == threshold, "a live update moved the slider while it was held"
    page.mouse.up()
    expect(page).to_have_url(f"{fraud.url}&threshold={threshold}")


def test_every_cost_in_force_is_in_view(page, demo):
    def expect_best(**costs):
        best = (
            demo.client.monitor("fraud").threshold(since="24h", mature=True, **costs).message.best
        )
        expect(field(page, "Threshold")).to_have_value(str(best.threshold))
        return best.threshold

    page.goto(f"{demo.url}#monitor=fraud")
    field(page, "Cost of a false positive").fill("1")
    field(page, "Cost of a false negative").fill("50")
    with_declared = expect_best(costs={"fp": 1, "fn": 50, "tp": 5, "fn_share": 1})
    in_view = explorer(page).locator(".costs input:visible")
    assert [each.input_value() for each in in_view.all()] == ["1", "50", "5", "1"]
    page.get_by_role("button", name="Keep only the first two costs").click()
    assert expect_best(costs={"fp": 1, "fn": 50}) != with_declared


def test_one_class_of_several_has_no_saving_without_a_cost_matrix_either(page, visit):
    class_scores = {"a": [0.5] * 100, "b": [0.3] * 100, "c": [0.2] * 100}
    visit({}, "&class=a", class_scores=class_scores, labels=["a"] * 10 + ["b", "c"] * 45)
    expect(page.locator(".advice")).to_contain_text("flag nothing")
    expect(page.locator(".advice")).to_contain_text("No saving is given")
    expect(page.locator(".advice")).not_to_contain_text("should save")


def test_one_class_starts_from_the_cost_matrix(page, demo):
    page.goto(f"{demo.url}#monitor=tickets&class=security")
    expect(field(page, "Cost of a false negative")).to_have_value("20")
    expect(field(page, "Cost of a false positive")).to_have_value("1")
    expect(page.locator(".advice")).to_contain_text("No saving is given")
    expect(page.locator(".advice")).not_to_contain_text("should save")
    field(page, "Class").select_option("billing")
    expect(explorer(page)).to_contain_text("a false positive costs from 1 to 20")
    expect(field(page, "Cost of a false negative")).to_have_value("1")


def test_limits_that_nothing_keeps_give_the_nearest_and_mark_each_stretch(page, fraud):
    page.goto(f"{fraud.url}&min_recall=0.95&max_flag_rate=0.1")
    expect(page.locator(".advice")).to_contain_text("The nearest threshold is")
    assert not {"best", "save"} & set(explorer(page).inner_text().lower().split())
    figure, thresholds = drawn(explorer(page)), np.unique(fraud.scores)
    places = np.array(figure["data"][0]["x"][: len(thresholds)])
    flagged = fraud.scores >= thresholds[:, None]
    kept = [flagged[:, fraud.labels].mean(axis=1) >= 0.95, flagged.mean(axis=1) <= 0.1]
    for shape, keeps in zip(figure["layout"]["shapes"], kept, strict=True):
        shaded = (shape["x0"] <= places) & (places <= shape["x1"])
        assert shaded[keeps].all()
        assert shaded.sum() <= keeps.sum() + 1  # A margin keeps a single point visible.


def test_typed_numbers_are_understood_or_explained_with_a_decimal_comma(new_tab, fraud):
    page = new_tab(locale="de-DE")
    page.goto(fraud.url)
    assert page.evaluate("(0.5).toLocaleString(navigator.language)") == "0,5"
    cost = explorer(page).get_by_role("row", name="Cost").get_by_role("cell").last
    field(page, "Cost of a false negative").fill("2,5")
    expect(cost).to_have_text(f"{cost_at(fraud, 0.5, 1, 2.5):g}")
    field(page, "Cost of a false negative").fill("1.000")
    expect(explorer(page).locator(".reason")).to_contain_text("write 1000 or 1.0000")
    field(page, "Cost of a false negative").fill("4")
    page.get_by_role("button", name="More costs and limits").click()
    field(page, "Most flag rate").fill("10")
    expect(explorer(page).locator(".reason")).to_contain_text("from 0 to 1, or a percentage")
    expect(page.locator(".advice")).to_be_hidden()
    field(page, "Most flag rate").fill("5%")
    allowed = [each for each in fraud.scores if np.mean(fraud.scores >= each) <= 0.05]
    expect_matrix_at(page, fraud, min(allowed, key=lambda each: cost_at(fraud, each, 1, 4)))


def rare_among_sixty(random):
    labels = np.r_[random.integers(59, size=1_500), [59] * 12]
    odds = np.exp(2 * random.normal(3 * np.eye(60)[labels])) * np.r_[[1] * 59, 0.1]
    names = np.array([f"c{number}" for number in range(60)])
    scores = dict(zip(names, np.round(odds.T / odds.sum(axis=1), 5), strict=True))
    return {}, "&class=c59&threshold=0.0001", {"class_scores": scores, "labels": names[labels]}


def credit_scores(random):
    points = np.round(random.normal(650, 70, 3_000))
    labels = random.random(3_000) < 1 / (1 + np.exp((points - 500) / 40))
    settings = {"lower_is_positive": True, "threshold": 560}
    return settings, "&threshold=750", {"scores": points, "labels": labels}


def one_wild_logit(random):
    labels = random.random(3_000) < 0.05
    scores = np.r_[-9_999, random.normal(2.5 * labels - 2)[1:]]
    return {"threshold": 0}, "&threshold=-3", {"scores": scores, "labels": labels}


@pytest.mark.parametrize("case", [rare_among_sixty, credit_scores, one_wild_logit])
def test_the_curve_shows_the_trade_off_with_the_chosen_and_current_thresholds(page, visit, case):
    settings, view, columns = case(np.random.default_rng(0))
    visit(settings, view, **columns)
    figure = drawn(explorer(page))
    curve, best, current = figure["data"]
    x, cost = np.array(curve["x"]), np.array(curve["y"])
    low, high = figure["layout"]["yaxis"]["range"]
    assert np.ptp(x[cost <= 3 * cost.min()]) > 0.3, "the trade-off is a sliver"
    handle = page.locator(".handle").evaluate("handle => parseFloat(handle.style.left) / 100")
    assert 0 < handle < 1
    for marked in (best["y"][0], current["y"][0], np.interp(handle, x, cost)):
        assert low < marked < high


def test_a_finger_scrolls_over_the_curve_and_drags_only_sideways(new_tab, browser, fraud):
    page = new_tab(has_touch=True)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(fraud.url)
    slider = page.get_by_role("slider")
    drawn(explorer(page))
    before = slider_value(page)

    def swipe(across, down):
        slider.evaluate("slider => slider.scrollIntoView({block: 'center'})")
        box = slider.bounding_box()
        path = [
            {"x": box["x"] + 20 + across * step / 6, "y": box["y"] + 150 + down * step / 6}
            for step in range(7)
        ]
        if browser.browser_type.name == "chromium":
            session = page.context.new_cdp_session(page)
            for step, point in enumerate(path):
                kind = "touchMove" if step else "touchStart"
                session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
            session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            return
        # Playwright cannot swipe in Firefox, so these are the events that a swipe would send.
        kinds = ["down", *["move"] * 5, "cancel" if abs(down) > abs(across) else "up"]
        for kind, point in zip(kinds, path, strict=True):
            event = {"pointerType": "touch", "clientX": point["x"], "clientY": point["y"]}
            slider.dispatch_event(f"pointer{kind}", event)

    swipe(6, -120)
    assert (slider_value(page), page.url) == (before, fraud.url)
    swipe(200, 0)
    expect(page).not_to_have_url(fraud.url)
    assert slider_value(page) > before


def test_flagging_nothing_and_a_moved_threshold_are_said_in_words(page, visit):
    scores = np.linspace(0, 1, 1_000)
    settings = {"max_bins": 64, "costs": {"fp": 100, "fn": 1}}
    monitor = visit(settings, "&threshold=0.7001", scores=scores, labels=np.arange(1_000) % 2 == 0)
    expect(page.locator(".advice")).to_contain_text("The best is to flag nothing")
    edge = monitor.threshold(threshold=0.7001).message.current.threshold
    assert edge > 0.7001
    expect(explorer(page).locator(".finding")).to_contain_text(f"moved to that bin's edge, {edge}")


def test_two_thresholds_and_declined_advice(page, visit, fraud):
    settings = {"costs": {"fp": 4, "fn": 4, "review": 1}}
    monitor = visit(settings, scores=fraud.scores, labels=fraud.labels)
    best = monitor.threshold().message.best
    expect(page.locator(".advice")).to_contain_text(
        f"is {best.threshold}. Review the other rows from {best.review.threshold}."
    )
    rate = explorer(page).get_by_role("row", name="Review rate").get_by_role("cell").first
    reviewed = (fraud.scores >= best.review.threshold) & (fraud.scores < best.threshold)
    expect(rate).to_have_text(f"{reviewed.mean():.3f}")

    visit(settings, scores=1 - fraud.scores, labels=fraud.labels)
    expect(explorer(page).locator(".reason")).to_contain_text("the scores run the wrong way")
    expect(page.get_by_role("slider")).to_be_hidden()


def test_hidden_outcomes_give_no_cost_curve_unless_a_hold_out_shows_them(page, visit):
    random = np.random.default_rng(3)
    scores = np.round(random.random(3_000), 2)
    labels = np.array(random.random(3_000) < scores, object)
    settings = {"unobserved": "flagged", "threshold": 0.7, "costs": {"fp": 1, "fn": 4}}
    visit(settings, scores=scores, labels=np.where(scores < 0.7, labels, None))
    expect(page.locator(".advice")).to_contain_text("There is no total cost")
    expect(page.get_by_role("slider")).to_be_hidden()

    is_passed = (scores < 0.7) | (random.random(3_000) < 0.3)
    visit(settings, scores=scores, labels=np.where(is_passed, labels, None), predicted=~is_passed)
    expect(page.get_by_role("slider")).to_be_visible()
    for title in ("Headline", "Threshold explorer"):
        expect(panel(page, title)).to_contain_text(f"{np.sum(~is_passed)} rows are hidden")
