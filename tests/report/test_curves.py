import numpy as np
import pytest
from sklearn import calibration, metrics

from textjury.metrics import curves
from textjury.metrics.scores import Outcome, score


@pytest.fixture
def outcome():
    random = np.random.default_rng(0)
    stated = random.random(3000).round(3).clip(0.001, 0.999) + 1e-6  # ties, but none on a bin's edge
    truth = (random.random(3000) < stated).astype(int)
    return Outcome(truth, (stated > 0.5).astype(int), np.column_stack([1 - stated, stated]))


def test_the_thinned_curves_keep_their_areas(outcome):
    stated, truth = curves.one_vs_rest(outcome, 1)
    roc, precision = curves.ranking_curves(stated, truth)
    assert len(roc.x) <= 300
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(metrics.roc_auc_score(truth, stated), abs=1e-3)
    expected = metrics.average_precision_score(truth, stated)
    assert np.trapezoid(precision.y, precision.x) == pytest.approx(expected, abs=3e-3)
    assert curves.ranking_curves(stated, np.ones(3000, bool)) is None


def test_reliability_is_scikit_learns(outcome):
    came_true, stated = calibration.calibration_curve(
        outcome.truth, outcome.probabilities[:, 1], n_bins=10, strategy="uniform"
    )
    np.testing.assert_allclose(curves.reliability(outcome, 1), [stated, came_true])


@pytest.mark.parametrize("positive", [0, 1])
def test_a_sweep_gives_precision_and_recall_of_the_positive_class(outcome, positive):
    swept = curves.sweep(outcome, positive, np.array([0.3, 2.0]))
    truth, flagged = outcome.truth == positive, outcome.probabilities[:, positive] >= 0.3
    expected = metrics.precision_score(truth, flagged), metrics.recall_score(truth, flagged), flagged.mean()
    np.testing.assert_allclose(swept, np.column_stack([expected, [np.nan, 0, 0]]))


def test_with_many_classes_a_sweep_abstains_and_with_several_labels_it_pools():
    stated = np.array([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4], [0.1, 0.0, 0.9]])
    truth = np.array([0, 0, 2, 2])
    swept = curves.sweep(Outcome(truth, stated.argmax(axis=1), stated), None, np.array([0.5]))
    np.testing.assert_allclose(np.ravel(swept), [2 / 3, 2 / 4, 3 / 4])
    marks = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 1], [0, 0, 1]], bool)
    swept = curves.sweep(Outcome(marks, marks, stated), None, np.array([0.5]))
    np.testing.assert_allclose(np.ravel(swept), [2 / 3, 2 / 5, 3 / 4])
    swept = curves.sweep(Outcome(marks, marks, stated), None, np.array([0.5]), at_least_one=True)
    np.testing.assert_allclose(np.ravel(swept), [3 / 4, 3 / 5, 1])


def test_with_several_labels_calibration_is_that_of_the_labels_given():
    stated, truth = np.full((100, 500), 1e-6), np.zeros((100, 500), bool)
    stated[:, 0], truth[:73, 0] = 0.97, True
    outcome = Outcome(truth, stated > 0.5, stated)
    assert score(outcome, "ece") == pytest.approx(0.24)
    assert curves.surest_claims(outcome) == pytest.approx((100, 0.97, 0.73))
    np.testing.assert_allclose(curves.reliability(outcome, None), [[0.97], [0.73]])
    assert score(Outcome(truth, stated > 1, stated), "ece") is None
