"""Finding things on the page."""

from itertools import combinations

from playwright.sync_api import expect


def panel(page, title):
    return page.get_by_role("region", name=title)


def tile(page, name):
    tiles = panel(page, "Headline metrics").locator(".tile")
    return tiles.filter(has=page.get_by_text(name, exact=True)).locator("strong")


def card(page, monitor):
    return page.locator("a.monitor").filter(has=page.get_by_role("heading", name=monitor))


def drawn(where):
    """The traces and the layout that a panel's chart was drawn from."""
    expect(where.locator(".chart .trace").first).to_be_attached()
    return where.locator(".chart").evaluate("({data, layout}) => ({data, layout})")


def overflowing(elements):
    """The text of those elements that are wider than the room that they have."""
    script = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent)"
    assert elements.count()
    return elements.evaluate_all(script)


def overlapping_labels(where):
    """The pairs of texts in a panel's chart that run into each other."""
    drawn(where)
    script = "all => all.map(e => [e.textContent, e.getBoundingClientRect().toJSON()])"
    labels = where.locator(".chart text").evaluate_all(script)
    return [
        (first, second)
        for (first, a), (second, b) in combinations(labels, 2)
        if min(a["right"], b["right"]) > max(a["left"], b["left"])
        and min(a["bottom"], b["bottom"]) > max(a["top"], b["top"])
    ]
