import numpy as np
import pytest
from scipy.special import expit, softmax

from textjury.data.targets import Target
from textjury.metrics.calibration import calibrate
from textjury.metrics.scores import Truth
from textjury.metrics.thresholds import Goal, choose_decision


@pytest.mark.parametrize(
    ("outputs", "multilabel"), [(1, False), (5, False), (150, False), (5, True), (150, True)]
)
def test_calibration_recovers_the_probabilities_that_made_the_labels(outputs, multilabel):
    random = np.random.default_rng(outputs)
    useful, noise = random.normal(-1, 0.4, (2, 6_000, outputs)).astype(np.float32)
    useful[:3] *= 40  # far past the range of exp
    logits = 6 * useful + (2 if multilabel else 6)
    if multilabel or outputs == 1:
        true = expit(logits)
        truth = random.random(true.shape) < true
        truth = truth if multilabel else truth[:, 0].astype(int)
    else:
        true, truth = softmax(logits, axis=1), (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    first = calibrate([useful, noise], truth)
    for found in (first, calibrate([useful, noise], truth, first)):
        np.testing.assert_allclose(found.weights, [6, 0], atol=0.4)
        stated = Target.for_outputs(outputs, truth).probabilities(found.apply([useful, noise]))[:, -outputs:]
        assert np.abs(stated - true).mean() < 0.15 * true.mean()  # a rare class has 40 rows


def test_the_cut_among_many_rare_labels_is_the_best_of_all_cuts():
    random = np.random.default_rng(0)
    stated = expit(random.normal(-9, 3, (300, 200)))
    true, rows = random.random(stated.shape) < stated, np.arange(300)
    decision, _ = choose_decision(stated, Truth(Target.of(200, True), true, rows, rows), Goal("micro_f1"))
    softened = (true + stated) / 2

    def f1(cut):
        return 2 * softened[stated >= cut].sum() / (np.sum(stated >= cut) + softened.sum())

    assert f1(decision.thresholds[0]) >= max(map(f1, np.geomspace(1e-5, 0.99, 200)))
