"""A store of each format gives the answers that the release which wrote it gave."""

import gzip
import json
import math
import re
import sqlite3
from contextlib import closing

import pytest

import format_2
import support
from format_1 import Clock, unpacked
from format_1_wide import ANSWERS, STORE, ask
from fourfold_server import LocalServer
from fourfold_server.store.backup import restore

# These count conflicts. Also, the release took a label from before its event for 136 years late.
CHANGED_BY_NEW_ROWS = re.compile(
    r"rows_(accepted|duplicate|rejected)_total|has rejected \d+ of this|labelLag|label_lag"
    r"|verdict"  # No gate passes beside so many conflicts.
)
# The release advised otherwise on the same counts. CHANGELOG.md has each of these.
CHANGED_ADVICE = re.compile(
    r"(roc_auc\w*|gini|average_precision)\.(ciLow|ciHigh)|^\.differences.*(ciLow|ciHigh|pValue)"
    r"|classes.*\.(f1|precision|recall)\.ciLow|accuracy\.ci|gates.*ciLow"
    r"|(ndcg|has_relevant|hit_rate|recall|map|mrr|tail_precision)(@\d+)?\.ci"  # Intervals.
    r"|classes.*\.ks\.|segment_(class_)?ks\{"  # KS, where the scores run the other way.
    r"|\.saving |\.findings\.The range reaches|total\.(gates had|verdict)|fourfold_verdict"
    r'|(flag_rate|_predictions)\{.*monitor="(payments|chargebacks)'  # Their windows end now.
)


@pytest.fixture
def kept(tmp_path):
    return unpacked(STORE, tmp_path)


def as_released(method, request):
    """The request that asks for what the release gave: metrics of all rows, mature or not."""
    sides = {"selection", "reference", "baseline", "candidate"}
    if method in ("Send", "metrics"):
        return request
    return {
        key: value | {"early": True} if key in sides else value for key, value in request.items()
    }


def differences(recorded, given, path=""):
    """Each recorded field that is missing or has changed. Fields that are new do not count."""
    if isinstance(recorded, dict) and isinstance(given, dict):
        for key, value in recorded.items():
            yield from differences(value, given.get(key), f"{path}.{key}")
    elif isinstance(recorded, list) and isinstance(given, list):
        if len(recorded) != len(given):
            yield f"{path} had {len(recorded)} entries and has {len(given)}"
        for index, pair in enumerate(zip(recorded, given, strict=False)):
            yield from differences(*pair, f"{path}[{index}]")
    elif isinstance(recorded, float) and isinstance(given, float):
        # The absolute part is for differences that cancel to rounding noise.
        if not math.isclose(recorded, given, rel_tol=1e-9, abs_tol=1e-14):
            yield f"{path} was {recorded} and is {given}"
    elif recorded != given:
        yield f"{path} was {recorded!r:.200} and is {given!r:.200}"


def with_conflicts_as_duplicates(answer):
    """The release took a repeat with other scores for a duplicate, and accepted it."""
    if isinstance(answer, list):
        return [with_conflicts_as_duplicates(each) for each in answer]
    if not isinstance(answer, dict):
        return answer
    answer = {key: with_conflicts_as_duplicates(value) for key, value in answer.items()}
    if conflicts := answer.get("conflicts"):
        for name, sign in {"accepted": 1, "duplicates": 1, "rejected": -1}.items():
            answer[name] += sign * conflicts
        for name in answer.keys() & {"errors", "recentErrors"}:
            answer[name] = [error for error in answer[name] if "`replace`" not in str(error)]
    return answer


def replayed(store, kept, answers, as_asked=lambda _, request: request):
    """Each recorded call of a kept store: where it was made, its method, and both answers."""
    if "://" in store:
        restore(kept, store)
    stages, clock = json.loads(gzip.decompress(answers.read_bytes())), Clock()
    clock.now = stages[0]["time"]
    with LocalServer(store if "://" in store else kept, clock=clock) as server:
        stub = support.stub_for(server.address)
        for stage in stages:
            clock.now = stage["time"]
            if stage["upkeep"]:
                server.run_upkeep()
            for method, request, recorded in stage["calls"]:
                answer = ask(server, stub, method, as_asked(method, request))
                yield f"{stage['name']}: {method} {request!s:.200}", method, recorded, answer


def test_the_store_of_format_1_gives_its_recorded_answers(store, kept):
    has_new_rows, wrong = False, []
    for call, method, recorded, answer in replayed(store, kept, ANSWERS, as_released):
        found = differences(recorded, with_conflicts_as_duplicates(answer))
        found = [text for text in found if not CHANGED_ADVICE.search(text)]
        if has_new_rows := has_new_rows or method == "Send":
            found = [text for text in found if not CHANGED_BY_NEW_ROWS.search(text)]
        if found:
            wrong.append(f"{call}: {len(found)} such as {found[0]}")
    assert not wrong, "\n".join(wrong)


def test_the_store_of_format_2_gives_its_recorded_answers(store, tmp_path):
    calls = [*replayed(store, unpacked(format_2.STORE, tmp_path), format_2.ANSWERS)]
    wrong = [f"{call}: {text}" for call, _, *answers in calls for text in differences(*answers)]
    assert calls and not wrong, "\n".join(wrong)


def test_the_file_has_numbered_shards_and_a_journal_for_every_kind(kept):
    sql = """SELECT name,
        (SELECT count(DISTINCT shard) FROM blocks WHERE monitor = m.id AND shard > 0),
        (SELECT count(*) FROM journal WHERE monitor = m.id)
        FROM monitors m WHERE name != 'routes'"""
    with closing(sqlite3.connect(kept)) as connection:
        found = connection.execute(sql).fetchall()
    assert len(found) == 4
    assert all(shards >= 3 and journal >= 3 for _, shards, journal in found), found
