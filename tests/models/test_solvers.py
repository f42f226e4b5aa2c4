import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from textjury.models.linear.lasso_path import LassoPath
from textjury.models.linear.svm import Svm
from textjury.text.counts import SparseRows


def problem(seed, outputs, rows=300, columns=40):
    random = np.random.default_rng(seed)
    x = np.log1p(random.poisson(random.uniform(0.05, 1.5, columns), (rows, columns)))
    logits = (x - x.mean(axis=0)) @ (
        random.normal(size=(columns, outputs)) * (random.random((columns, 1)) < 0.4)
    )
    return x, logits + random.logistic(size=logits.shape) > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_lasso_coefficients_match_scikit_learns(seed):
    x, y = problem(seed, outputs=2)
    path = LassoPath(sparse.csr_array(x), y, tolerance=1e-6)
    for penalty in path.penalty * np.array([0.3, 0.05]):
        path.solve(penalty)
        for output in range(2):
            peer = LogisticRegression(
                C=1 / (penalty * len(x)), l1_ratio=1, solver="saga", tol=1e-10, max_iter=20_000
            )
            if peer.get_params().get("penalty") == "l2":  # before scikit-learn 1.8, l1_ratio was not enough
                peer.set_params(penalty="elasticnet")
            peer.fit((x - x.mean(axis=0)) / x.std(axis=0), y[:, output])
            expected = peer.coef_[0] / x.std(axis=0)
            assert 0 < np.count_nonzero(expected) < x.shape[1]
            np.testing.assert_allclose(path.weights[output], expected, atol=1e-4)
            assert path.intercepts[output] == pytest.approx(
                peer.intercept_[0] - expected @ x.mean(axis=0), abs=1e-4
            )


def test_the_lasso_path_starts_at_the_smallest_penalty_that_zeroes_everything():
    x, y = problem(0, outputs=1)
    path = LassoPath(sparse.csr_array(x), y, tolerance=1e-6)
    path.solve(path.penalty)
    assert np.count_nonzero(path.weights) == 0
    path.solve(path.penalty * 0.99)
    assert np.count_nonzero(path.weights) == 1


@pytest.mark.parametrize("outputs", [1, 3, 5, 16])
def test_svm_weights_match_liblinears(outputs):
    x, y = problem(outputs, outputs)
    x = sparse.csr_array(normalize(x).astype(np.float32))
    train, rest = np.arange(250), np.arange(250, 300)
    svm = Svm(SparseRows(x.indptr.astype(np.int64), x.indices, x.data), 40, y, train, seed=0)
    for penalty in (4.0, 1.0):
        svm.solve(penalty, tolerance=1e-6)
    for output in range(outputs):
        peer = LinearSVC(C=1.0, intercept_scaling=0.5, tol=1e-8).fit(x[train].toarray(), y[train, output])
        assert np.abs(peer.coef_).max() > 0.5
        np.testing.assert_allclose(svm.weights[:, output], peer.coef_[0], atol=2e-3)
        np.testing.assert_allclose(
            svm.decisions(rest)[:, output], peer.decision_function(x[rest].toarray()), atol=2e-3
        )
