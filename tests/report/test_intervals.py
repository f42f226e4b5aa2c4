from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from textjury.metrics.bootstrap import intervals
from textjury.metrics.scores import METRICS, Outcome, score


def answering(truth, right):
    predicted = np.where(right, truth, 1 - truth)
    return Outcome(truth, predicted, np.where(predicted[:, None] == [0, 1], 0.9, 0.1))


def paired(first, second, metric="accuracy", groups=None):
    return intervals({"a": replace(first, units=groups), "b": second}, metric)["b"].against["a"].interval


@pytest.mark.parametrize(
    ("rows", "only_first", "only_second", "neither"),
    [(400, 0.05, 0.10, 0.1), (200, 0.002, 0.012, 0.05), (40, 0.05, 0.15, 0.1)],
    ids=["many disagreements", "few disagreements", "few rows"],
)
def test_the_paired_interval_covers_a_known_difference(rows, only_first, only_second, neither):
    random, covered, trials = np.random.default_rng(0), 0, 300
    shares = [only_first, only_second, neither, 1 - only_first - only_second - neither]
    for _ in range(trials):
        truth, case = random.integers(2, size=rows), random.choice(4, rows, p=shares)
        low, high = paired(answering(truth, np.isin(case, [0, 3])), answering(truth, np.isin(case, [1, 3])))
        covered += low <= only_second - only_first <= high
    assert 0.925 <= covered / trials <= (0.98 if rows == 400 else 0.995)


@pytest.mark.parametrize("errors", [0, 1, 5, 60, 300])
def test_the_interval_of_accuracy_is_jeffreys(errors):
    outcome = answering(np.arange(300) % 2, np.arange(300) >= errors)
    low, high = intervals({"a": outcome}, "accuracy")["a"].interval
    expected = stats.beta.interval(0.95, 300 - errors + 0.5, errors + 0.5)
    assert (low, high) == pytest.approx(expected, abs=0.15 * (expected[1] - expected[0]))
    assert low <= score(outcome, "accuracy") <= high


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("multilabel", [False, True])
def test_no_errors_and_no_disagreements_still_leave_doubt(metric, multilabel):
    truth = np.arange(200) % 3
    marks = truth[:, None] == np.arange(3)
    labels = marks if multilabel else truth
    perfect = Outcome(labels, labels, np.where(marks, 0.98, 0.01))
    found = intervals({"a": perfect, "b": perfect}, metric)["b"]
    (low, high), (least, most) = found.interval, found.against["a"].interval
    assert low <= score(perfect, metric) <= high
    assert 0.002 < high - low < 0.08
    assert least < -0.001 < 0.001 < most


def test_copies_of_a_row_in_one_group_add_no_certainty():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=100)
    first, second = (answering(truth, random.random(100) < 0.8) for _ in range(2))
    copies = np.repeat(np.arange(100), 9)
    alone, grouped = paired(first, second), paired(first.take(copies), second.take(copies), groups=copies)
    assert grouped == pytest.approx(alone, abs=0.02)
    assert np.ptp(paired(first.take(copies), second.take(copies))) < 0.4 * np.ptp(alone)


def test_an_undefined_score_has_no_interval():
    outcome = answering(np.zeros(50, int), np.ones(50, bool))
    assert intervals({"a": outcome}, "auc")["a"].interval is None
