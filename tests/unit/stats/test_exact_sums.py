import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardfit.stats.exact_sums import exact_limbs, exact_sum
from shardfit.stats.results import ExactSum, add_sums


def units_of(total):
    return sum(limb << (32 * place) for place, limb in enumerate(total.limbs.tolist()))


def slow_units(terms):
    """Return the sum as a multiple of the smallest float."""
    return sum((top << 1074) // bottom for top, bottom in map(float.as_integer_ratio, np.asarray(terms).tolist()))


@given(st.lists(st.floats(-1e300, 1e300), max_size=30))
def test_an_exact_sum_becomes_the_correctly_rounded_float(terms):
    assert float(exact_sum(np.array(terms))) == float(sum(map(Fraction, terms)))


@pytest.mark.parametrize(
    ("lowest", "highest"), [(0, 0), (0, 3), (0, 110), (1023, 1023), (960, 1030), (2040, 2046), (0, 2043), (0, 2046)]
)
def test_no_bit_is_lost_whatever_the_exponents_order_and_shards(lowest, highest):
    random = np.random.default_rng(highest)
    for count in (1, 7, 1024, 2500):
        bits = random.integers(lowest << 52, (highest + 1) << 52, count)
        terms = bits.view(np.float64) * random.choice([-1, 1], count)
        shards = np.split(random.permutation(terms), np.sort(random.integers(0, count, 3)))
        assert units_of(exact_sum(terms)) == slow_units(terms)
        assert units_of(add_sums([exact_sum(shard) for shard in shards])) == slow_units(terms)
        cancelling = random.permutation(np.r_[terms, -terms, 5e-324])
        assert float(exact_sum(cancelling)) == 5e-324


def test_a_block_of_the_largest_mantissas_and_ties_fits_at_every_exponent():
    for exponent in range(2047):
        for mantissa in ((1 << 52) - 1, (1 << 52) - 2):
            term = np.int64(exponent << 52 | mantissa).view(np.float64) * (-1) ** exponent
            assert units_of(exact_sum(np.full(1025, term))) == 1025 * slow_units([term])


def test_each_row_of_a_matrix_has_its_own_sum_and_is_left_unchanged():
    rows = [[0.1, 0.2, -0.3], [sys.float_info.max, 1.0, -sys.float_info.max], [0.0, -0.0, 0.0]]
    terms = np.array(rows)
    assert [units_of(ExactSum(limbs=limbs)) for limbs in exact_limbs(terms)] == [slow_units(row) for row in rows]
    assert terms.tolist() == rows


@pytest.mark.parametrize("term", [np.inf, -np.inf, np.nan])
def test_a_term_that_is_not_finite_gives_no_float(term):
    with pytest.raises(OverflowError):
        float(exact_sum(np.array([1.0, term])))


@pytest.mark.parametrize("count", [0, 1, 2**14, 2**32 + 5, 2**44 - 1])
def test_a_count_is_a_sum_of_ones(count):
    assert units_of(ExactSum.of_count(count)) == count << 1074
