"""Removing, looking up and sending again, from the command."""

import time

DAY = 86_400


def test_a_day_is_removed_and_comes_back_from_the_same_file(fourfold, name):
    day = (int(time.time()) // DAY - 20) * DAY
    file = fourfold.file(f"score,label,at\n0.4,1,{day + 60}\n0.1,0,{day + 90}\n0.4,1,{day + DAY}\n")
    fourfold("monitor", "apply", name, "--threshold", 0.3)
    fourfold("send", name, file, "--time", "at", "--threshold", 0.9)
    date = time.strftime("%Y-%m-%d", time.gmtime(day))
    rows = ["--since", f"{date}T10:00", "--until", f"{date}T11:00"]
    shown = fourfold("remove", name, *rows, exit=1)
    assert f"would remove 2 predictions of {name}, from {date} 00:00 to" in shown.stdout
    assert "wider than you asked" in shown.stdout
    whole_day = ["--since", date, "--until", time.strftime("%Y-%m-%d", time.gmtime(day + DAY))]
    assert "wider" not in fourfold("remove", name, *whole_day, exit=1).stdout
    assert "add --yes" in shown.stderr and fourfold.total(name)["predictions"] == 3
    assert "Removed 2 predictions" in fourfold("remove", name, *rows, "--yes").stdout

    again = fourfold("send", name, file, "--time", "at", exit=1)
    assert "2 had been removed or rejected, and count now" in again.stdout
    assert "row 4: this producer has already used" in again.stderr
    metrics = fourfold.metrics(name)
    assert [metrics[cell] for cell in ("tp", "fn", "tn")] == [1, 1, 1]
    assert "already been sent" in fourfold("send", name, file, "--time", "at").stdout


def test_ids_are_looked_up_erased_and_sent_again(fourfold, name):
    file = fourfold.file("id,score,country,amount\n007,0.25,[DE],12.5\nb,0.9,FR,1\n")
    send = ["send", name, file, "--id", "id", "--segment", "country", "--amount", "amount"]
    fourfold(*send)
    fourfold("label", name, fourfold.file("id,label\n007,1\nearly,0\n"))
    words = " ".join(fourfold("lookup", name, "007").stdout.split())
    assert "segment country [DE] score 0.25 predicted 0 amount 12.5 label 1" in words
    assert "Only a label is held" in fourfold("lookup", name, "early").stdout
    assert "never sent" in fourfold.json("lookup", name, "7")["absent"]

    erased = fourfold("remove", name, "--ids", "-", "--yes", input="007\nearly\n\n").stdout
    assert "Removed 2 ids, with 1 prediction and 2 labels" in erased
    assert fourfold.total(name)["predictions"] == 1
    fourfold(*send)
    assert (fourfold.total(name)["predictions"], fourfold.total(name)["labelled"]) == (2, 0)


def test_a_removal_that_could_be_a_slip_is_an_error(fourfold, name):
    fourfold("send", name, fourfold.file("score,country\n0.5,DE\n"), "--segment", "country")
    assert "give --since" in fourfold.error("remove", name, "--yes")
    assert "has no ids" in fourfold.error("remove", name, "--ids", fourfold.file("\n"), "--yes")
    assert "no segment key 'contry'" in fourfold.error(
        "remove", name, "--where", "contry!=DE", "-y"
    )
    assert "would remove 0 pred" in fourfold("remove", name, "--where", "country!=DE", "-y").stdout
    assert fourfold.total(name)["predictions"] == 1


def test_labels_of_an_unknown_class_count_once_it_is_added(fourfold, name):
    truth = ["cat"] * 680 + ["dog"] * 20 + ["bird"] * 300
    predictions = fourfold.file("id,predicted\n" + "".join(f"{n},cat\n" for n in range(1_000)))
    labels = fourfold.file("id,label\n" + "".join(f"{n},{c}\n" for n, c in enumerate(truth)))
    fourfold("monitor", "apply", name, "--class", "cat", "--class", "dog")
    fourfold("send", name, predictions, "--id", "id")
    assert "unknown class 'bird'" in fourfold("label", name, labels, exit=1).stderr
    fourfold("check", name, "--gate", "accuracy>=0.9", exit=3)

    fourfold("monitor", "apply", name, "--class", "bird")
    assert "300 had been removed or rejected" in fourfold("label", name, labels).stdout
    assert fourfold.metrics(name)["accuracy"] == 0.68
    fourfold("check", name, "--gate", "accuracy>=0.9", exit=1)
    fourfold("check", name, "--gate", "accuracy>=0.6")


def test_a_file_applies_whole_or_not_at_all(fourfold, name):
    fourfold("monitor", "apply", name, "--threshold", 0.3, "--cost-fp", 4)
    before = fourfold.json("monitor", "show", name)
    good = f"- {{name: {name}, threshold: 0.7}}\n- {{name: {name}-new}}\n"
    bad = fourfold.file(good + f"- {{name: {name}-z, max_segments: 1000000}}\n")
    assert f"'{name}-z': max_segments must be" in fourfold.error("monitor", "apply", "-f", bad)
    lines = fourfold("monitor", "apply", "-f", fourfold.file(good), "--dry-run").stdout.splitlines()
    assert lines[:4] == [
        f"Would change {name}.",
        "  threshold: 0.3 -> 0.7",
        '  costs: {"fp": 4.0} -> (none)',
        f"Would create {name}-new.",
    ]
    assert fourfold.json("monitor", "show", name) == before
    assert "no monitor named" in fourfold.error("monitor", "show", f"{name}-new")


def test_an_option_leaves_the_other_parts_of_its_setting(fourfold, name):
    def after(monitor, *changes):
        for change in changes:
            fourfold("monitor", "apply", monitor, *change.split())
        return fourfold.json("monitor", "show", monitor)["monitor"]

    first = "--class a --class b --class c --cost a b 50 --cost b c 1"
    first += " --reference other --reference-where country=DE --reference-since 7d"
    changes = "--cost-default 2", "--cost b c 9", "--reference-since 2026-01-01"
    found = after(name, first, *changes, "--reference-where shop=x")
    assert [entry["cost"] for entry in found["cost_matrix"]["entries"]] == [50, 9]
    assert found["cost_matrix"]["default_mistake"] == 2
    reference = found["reference"]
    assert (reference["monitor"], reference["where"]) == ("other", {"country": "DE", "shop": "x"})
    assert reference["since"].startswith("2026-01-01") and "last" not in reference
    assert after(f"{name}-own", "--reference-since 7d")["reference"]["monitor"] == f"{name}-own"
    gains = after(f"{name}-lists", "--gain click=1", "--gain buy=3")["ranking"]["gains"]
    assert gains == {"click": 1, "buy": 3}
