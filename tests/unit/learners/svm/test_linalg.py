import numpy as np
import pytest

from shardfit.learners.svm.solver.linalg import weighted_gram


@pytest.mark.parametrize(("rows", "coarse_share", "tolerance"), [(0, 0, 0), (2500, 0, 1e-13), (2500, 0.7, 1e-6)])
def test_a_gram_matrix_is_the_plain_product_and_its_sides_stay_exact(rows, coarse_share, tolerance):
    random = np.random.default_rng(0)
    factor = random.random((rows, 12))[:, :9]  # as when the factor has fewer columns than were planned
    weights, *sides = random.random((3, rows))
    gram = weighted_gram(factor, weights, sides, random.random(rows) < coarse_share)
    np.testing.assert_allclose(gram[:9], factor.T @ (weights[:, None] * factor), rtol=tolerance)
    np.testing.assert_allclose(gram[9:], np.array(sides) @ factor, rtol=1e-13)
