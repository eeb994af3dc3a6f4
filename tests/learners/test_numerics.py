import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from shardfit.learners._numerics import exact_sum, fixed_point_exponent, hash_to_unit, sigmoid
from shardfit.messages._results import ExactSum


@given(st.lists(st.floats(-1e300, 1e300), max_size=30))
def test_exact_sum_is_the_correctly_rounded_sum(terms):
    assert float(exact_sum(np.array(terms))) == float(sum(map(Fraction, terms)))


@given(st.integers(0, 2**63 - 1), st.integers(-800, 900))
def test_a_fixed_point_sum_keeps_its_value(units, exponent):
    assert float(ExactSum.of_fixed_point(units, exponent)) == float(units / Fraction(2) ** exponent)


@given(st.floats(1e-200, 1e250))
def test_a_bound_fills_a_quarter_of_int64(bound):
    assert 2**60 <= math.ldexp(bound, fixed_point_exponent(bound)) < 2**61


def test_sigmoid_matches_scipy():
    margins = np.linspace(-700, 700, 100_001)
    np.testing.assert_allclose(sigmoid(margins), special.expit(margins), rtol=2e-14)
    assert sigmoid(np.array([-1e300, 0, 1e300])) == pytest.approx([0, 0.5, 1])


def test_hashes_are_splitmix64_and_differ_by_seed():
    assert hash_to_unit(0, np.array([0]))[0] == (0xE220A8397B1DCDAF >> 11) / 2**53  # its first output from state 0
    one, other = (hash_to_unit(seed, np.arange(50_000)) for seed in (1, 2))
    assert one.mean() == pytest.approx(0.5, abs=0.01)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.02
