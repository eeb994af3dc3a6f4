"""A column's summary counts each number in the bin that a search of the edges finds."""

from bisect import bisect_left

import numpy as np
import pytest

from shardfit.formats.schema.summaries import count_bins, summarize_column
from shardfit.messages.rows import NumberColumn


@pytest.mark.parametrize("sample", [[np.nan], [3.0], [0.0, 0.0, 1.0], [*range(-20, 20), np.inf, np.nan]])
def test_numbers_are_counted_as_by_a_search(sample):
    summary = summarize_column(NumberColumn(values=np.array(sample, np.float32)), "numeric")
    values = np.random.default_rng(0).choice([*range(-25, 25), 0.5, -np.inf, np.inf, np.nan], 2000)
    expected = [0] * (len(summary.edges) + 2)
    for value in values:
        expected[-1 if np.isnan(value) else bisect_left(summary.edges, value)] += 1

    assert count_bins(NumberColumn(values=values), "numeric", summary) == expected
