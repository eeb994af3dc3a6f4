import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from shardfit.compute.numerics import exponentials, fixed_point_exponent, hash_to_unit, softmax


@given(st.floats(1e-200, 1e250))
def test_a_bound_fills_a_quarter_of_int64(bound):
    assert 2**60 <= math.ldexp(bound, fixed_point_exponent(bound)) < 2**61


def test_softmax_and_exp_match_scipy():
    powers = np.linspace(-230, 230, 100_001)
    margins = np.stack([powers, 0 * powers, powers / -2])
    np.testing.assert_allclose(softmax(margins), special.softmax(margins, axis=0), rtol=2e-14)
    np.testing.assert_allclose(exponentials(powers), np.exp(powers), rtol=2e-14)
    assert softmax(np.array([[-1e300, 0, 1e300], [0, 0, 0]]))[0] == pytest.approx([0, 0.5, 1])


def test_hashes_are_splitmix64_and_differ_by_seed():
    assert hash_to_unit(0, np.array([0]))[0] == 0xE220A8397B1DCDAF % 2**53 / 2**53  # its first output from state 0
    one, other = (hash_to_unit(seed, np.arange(50_000)) for seed in (1, 2))
    assert one.mean() == pytest.approx(0.5, abs=0.01)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.02
