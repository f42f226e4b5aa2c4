import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from textjury.experiment.verdict import placed_verdict, verdict
from textjury.metrics.bootstrap import Difference
from textjury.run.results import Options, Results, Rows


def results(
    winner="gru", gain=(0.03, 0.02, 0.04), rows=2000, beats=True, tokens=200, costs=(10, 20), tuned=None
):
    found = Results.from_json((Path(__file__).parents[1] / "saved/format1/classic/results.json").read_bytes())
    found.winner, found.judged_on, found.plan = winner, "test", Options(preset="offline")
    found.data.rows, found.data.mean_tokens = Rows(20_000, 0, rows), tokens
    del found.models["lstm"]
    for name, accuracy, seconds in (("lasso", 0.85, 1.0), ("gru", 0.85 + gain[0], 12.0)):
        model = found.models[name]
        model.test, model.train_seconds, model.beats_guessing = {"accuracy": accuracy}, seconds, beats
    lasso, gru = found.models.values()
    gru.against = {"lasso": Difference(gain[0], list(gain[1:]))}
    lasso.against = {"gru": Difference(-gain[0], [-gain[2], -gain[1]])}
    lasso.bytes, gru.bytes, found.tuned_from = 1000, 1000 * costs[0], tuned
    lasso.texts_per_second, gru.texts_per_second = 100 * costs[1], 100
    return found


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({}, "beats the lasso baseline by 3.0 points (95% sure: 2.0 to 4.0), which is worth paying for"),
        ({}, "though lasso is 10 times as small and 20 times as quick"),
        ({"gain": (0.003, 0.001, 0.005)}, "only where every error is costly"),
        (
            {"gain": (0.03, -0.01, 0.07)},
            "if cost matters more than that gap, ship lasso with: `textjury tune",
        ),
        ({"gain": (0.004, -0.003, 0.011), "costs": (1.2, 1.2)}, "It cannot be told apart from the lasso"),
        ({"gain": (0.004, -0.003, 0.011), "costs": (50, 0.2)}, "It cannot be told apart from the lasso"),
        ({"gain": (0.004, -0.003, 0.011), "tuned": "lasso"}, "It cannot be told apart from the lasso"),
        ({"winner": "lasso", "gain": (-0.02, -0.03, -0.01)}, "No costlier model did measurably better"),
        ({"winner": "lasso"}, "On test texts gru leads"),
        ({"tokens": 12}, "--preset best"),
        ({"rows": 12}, "too few texts"),
        ({"beats": False}, "not surely better than ignoring the text"),
    ],
)
def test_the_verdict_is_two_sentences_that_fit_the_evidence(case, expected):
    said = verdict(results(**case))
    assert said.startswith(
        "Nothing to ship yet: " if "beats" in case else f"Ship {case.get('winner', 'gru')}: "
    )
    assert expected in said
    assert len(re.findall(r"\.(?: |$)", said)) == 2


@pytest.mark.parametrize(
    ("gain", "evidence"),
    [
        ((0.004, -0.003, 0.011), "The two cannot be told apart, at a gap of 0.4 points"),
        ((-0.004, -0.011, 0.003), "The two cannot be told apart, though lasso leads by 0.4 points"),
        ((-0.02, -0.03, -0.01), "Here lasso leads by 2.0 points (95% sure: 1.0 to 3.0)"),
    ],
)
def test_a_cheaper_model_that_is_as_good_is_advised_with_its_command(gain, evidence, tmp_path, monkeypatch):
    found = results(gain=gain)
    found.verdict = verdict(found)
    monkeypatch.chdir(tmp_path)
    Path("run-lasso").mkdir()
    prose, command = placed_verdict(found, Path("run"))
    assert prose.startswith("Ship lasso rather than gru: it labels 85.0%")
    assert evidence in prose
    assert command == "textjury tune run -o run-lasso-2 --model lasso"


def test_the_advice_is_the_cheapest_that_is_not_surely_worse():
    found = results(gain=(0.004, -0.003, 0.011))
    for name, size, lead in (("mlp", 500, [-0.01, 0.02]), ("cnn", 100, [0.001, 0.02])):
        found.models[name] = replace(found.models["lasso"], bytes=size)
        found.models["gru"].against[name] = Difference(0.005, lead)
    assert verdict(found).startswith("Ship mlp rather than gru")
    found.data.classes_without_rows = ["known by name"]
    assert verdict(found).startswith("Ship gru:")


@pytest.mark.parametrize("rows", [12, 2000])
def test_preferring_speed_keeps_the_caution_on_few_rows(rows):
    found = results(winner="lasso", rows=rows)
    found.plan = Options(prefer="speed")
    assert ("too few texts" in verdict(found)) == (rows == 12)
    assert "quick" in verdict(found)
