import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from textjury.data.targets import Target
from textjury.metrics.calibration import calibrate
from textjury.metrics.scores import METRICS, Outcome, Truth, all_scores, class_scores, default_metric, score
from textjury.metrics.thresholds import Goal, choose_decision


def outcome(seed, classes, multilabel=False, rows=200):
    random = np.random.default_rng(seed)
    logits = random.integers(-3, 4, (rows, classes)) / 2  # coarse, so that there are ties
    if multilabel:
        stated = expit(logits)
        return Outcome(random.random(stated.shape) < stated, stated > 0.6, stated)
    stated = softmax(logits, axis=1)
    return Outcome((logits + random.gumbel(size=logits.shape)).argmax(axis=1), stated.argmax(axis=1), stated)


KINDS = pytest.mark.parametrize(("classes", "multilabel"), [(2, False), (5, False), (4, True)])


@KINDS
@pytest.mark.parametrize("seed", range(3))
def test_scores_match_scikit_learns(seed, classes, multilabel):
    found = outcome(seed, classes, multilabel)
    truth, predicted, stated = found.truth, found.predicted, found.probabilities
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "micro_f1": metrics.f1_score(truth, predicted, average="micro"),
        "auc": metrics.roc_auc_score(truth, stated[:, 1] if classes == 2 else stated, multi_class="ovr"),
        "log_loss": metrics.log_loss(truth.ravel(), stated.ravel() if multilabel else stated),
    }
    assert {name: score(found, name) for name in expected} == pytest.approx(expected)
    by_class = metrics.precision_recall_fscore_support(truth, predicted, average=None)
    np.testing.assert_allclose(list(class_scores(found).values()), by_class)


@KINDS
def test_weighting_a_row_is_the_same_as_repeating_it(classes, multilabel):
    found, weights = outcome(0, classes, multilabel), np.random.default_rng(1).poisson(1, 200)
    repeated = all_scores(found.take(np.repeat(np.arange(200), weights)))
    assert {name: metric(found)(weights[None] * 1.0)[0] for name, metric in METRICS.items()} == pytest.approx(
        repeated
    )


def test_calibration_error_by_hand_and_an_undefined_auc():
    stated = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])
    assert score(Outcome(np.array([0, 1, 1, 1]), stated.argmax(axis=1), stated), "ece") == pytest.approx(0.35)
    assert score(Outcome(np.zeros(4, int), stated.argmax(axis=1), stated), "auc") is None


def test_the_default_metric_suits_the_classes():
    assert default_metric(np.array([55, 45]), False) == "accuracy"
    assert default_metric(np.array([99, 1]), False) == "macro_f1"
    assert default_metric(np.array([500, 30]), True) == "macro_f1"
    assert default_metric(np.array([500, 2]), True) == "micro_f1"


@pytest.mark.parametrize(("outputs", "multilabel"), [(1, False), (4, False), (3, True)])
def test_calibration_recovers_known_weights_and_drops_noise(outputs, multilabel):
    random = np.random.default_rng(0)
    first, second, noise = random.normal(size=(3, 20_000, outputs))
    link = Target.of(max(outputs, 2), multilabel).probabilities
    true = link(2 * first + 0.5 * second + np.linspace(-1, 1, outputs))
    draws = random.random(true.shape if multilabel else (len(true), 1))
    truth = draws < true if multilabel else (draws > true.cumsum(axis=1)).sum(axis=1)
    calibration = calibrate([first, second, noise], truth)
    assert calibration.weights == pytest.approx([2, 0.5, 0], abs=0.06)
    assert np.abs(link(calibration.apply([first, second, noise])) - true).mean() < 0.008


def calibrated_rows(seed, rows, shift):
    random = np.random.default_rng(seed)
    positive = expit(2.5 * random.normal(size=rows) + shift)
    return np.column_stack([1 - positive, positive]), (random.random(rows) < positive).astype(int)


def decide(stated, targets, goal):
    rows = np.arange(len(targets))
    return choose_decision(stated, Truth(Target.of(2, False), targets, rows, rows), goal)


@pytest.mark.parametrize("rows", [100, 300, 1_000, 10_000])
@pytest.mark.parametrize("wanted", [0.8, 0.95])
def test_a_guaranteed_precision_or_recall_misses_in_at_most_one_try_of_ten(rows, wanted):
    fresh = np.sort(calibrated_rows(99, 100_000, 0)[0][:, 1])
    hits = fresh[::-1].cumsum()[::-1]  # expected, above each cut
    truly = {"precision": hits / np.arange(len(fresh), 0, -1), "recall": hits / hits[0]}
    for name, curve in truly.items():
        goal = Goal("accuracy", 1, **{f"min_{name}": wanted})
        promises = [decide(*calibrated_rows(seed, rows, 0), goal)[1][0] for seed in range(60)]
        reached = np.array([curve[np.searchsorted(fresh, each.cut)] for each in promises if each.met])
        assert (reached < wanted).sum() <= len(reached) / 10
        if rows == 10_000:  # and little is given away
            assert len(reached) == 60
            assert reached.mean() < wanted + 0.02


def test_a_precision_out_of_reach_gets_the_best_that_is_reachable():
    stated, targets = calibrated_rows(0, 150, 0)
    decision, (best,) = decide(stated, targets, Goal("accuracy", 1, min_precision=0.99))
    assert not best.met
    assert decision.apply(stated).sum() > 20
    assert decide(stated, targets, Goal("accuracy", 1, min_precision=best.precision))[1][0].met
    assert not decide(stated, targets, Goal("accuracy", 1, min_precision=best.precision + 0.002))[1][0].met


@pytest.mark.parametrize("metric", METRICS)
def test_a_weight_counts_like_repeating_the_row(metric):
    (stated, targets), weights = calibrated_rows(0, 200, 0), np.arange(200) % 3 + 1
    outcome = Outcome(targets, stated.argmax(axis=1), stated)
    weighted = Outcome(targets, outcome.predicted, stated, weights=weights / 3)
    assert score(weighted, metric) == pytest.approx(
        score(outcome.take(np.arange(200).repeat(weights)), metric)
    )


def test_a_threshold_for_f1_is_near_the_best_on_new_rows():
    fresh, truth = calibrated_rows(99, 100_000, -7)
    decision = decide(*calibrated_rows(0, 5000, -7), Goal("macro_f1", 1))[0]
    f1 = {cut: metrics.f1_score(truth, fresh[:, 1] > cut) for cut in (0.15, 0.2, 0.25, 0.3, 0.5)}
    assert metrics.f1_score(truth, decision.apply(fresh)) > max(max(f1.values()) - 0.02, f1[0.5])
