"""One feature's bins in one node: copying them out of a histogram, and ordering or pooling its categories."""

from shardfit.compute.arrays import Array
from shardfit.compute.jit import inlined, inner_kernel, unsigned
from shardfit.learners.trees.kernels.histograms import Histograms
from shardfit.learners.trees.steps import DENSE, MISSING_BIN, Layout


@inlined
def gather_bins(
    histograms: Histograms, totals: Array, layout: Layout, at: int, stop: int, codes: Array, sums: Array
) -> tuple[int, int]:
    """Copy the bins of the feature that begins at entry `at` to the outputs `codes` and `sums`, in ascending order.

    The node's entries end at `stop`. A sparse feature's default bin is not among them, so it is found by subtraction
    from the node's `totals`, int64[n_stats]. Return how many bins hold rows, and the next feature's first entry.
    """
    n_stats = sums.shape[1]
    feature = layout.feature_of_bin[histograms.bins[at]]
    first = layout.offsets[feature]
    after = layout.offsets[feature + 1]
    default_bin = layout.default_bin[feature]
    count = 0
    while at < stop and histograms.bins[unsigned(at)] < after:
        codes[unsigned(count)] = histograms.bins[unsigned(at)] - first
        stat = 0
        while stat < n_stats:
            sums[unsigned(count), unsigned(stat)] = histograms.sums[unsigned(at), unsigned(stat)]
            stat += 1
        at += 1
        count += 1
    if default_bin == DENSE:
        return count, at
    for stat in range(n_stats):
        sums[count, stat] = totals[stat]
        for entry in range(count):
            sums[count, stat] -= sums[entry, stat]
    if sums[count, n_stats - 1] == 0:
        return count, at
    codes[count] = default_bin
    slot = count
    while slot and codes[slot - 1] > default_bin:
        codes[slot] = codes[slot - 1]
        codes[slot - 1] = default_bin
        for stat in range(n_stats):
            sums[slot, stat], sums[slot - 1, stat] = sums[slot - 1, stat], sums[slot, stat]
        slot -= 1
    return count + 1, at


@inner_kernel
def pool_rare(codes: Array, sums: Array, count: int, pool: Array) -> int:
    """Move the categories of at most average weight to the bin of missing values. Return how many bins are left."""
    last = sums.shape[1] - 1
    weight = 0
    n_named = 0
    kept = 0
    for entry in range(count):
        if codes[entry] != MISSING_BIN:
            weight += sums[entry, last]
            n_named += 1
    for stat in range(last + 1):
        pool[stat] = 0
    for entry in range(count):
        stays = codes[entry] != MISSING_BIN and sums[entry, last] > weight // n_named
        for stat in range(last + 1):
            pool[stat] += 0 if stays else sums[entry, stat]
            sums[kept, stat] = sums[entry, stat]
        codes[kept] = codes[entry]
        kept += stays
    codes[kept] = MISSING_BIN
    for stat in range(last + 1):
        sums[kept, stat] = pool[stat]
    return kept + 1


@inner_kernel
def order_categories(sums: Array, count: int, stat: int, keys: Array, orders: Array) -> None:
    """Fill `orders[0]` with the first `count` entries, sorted by the statistic `stat` over their weight.

    The best subset of categories is a prefix of that order (Fisher, 1958). This is a stable merge sort, which allocates
    nothing.
    """
    last = sums.shape[1] - 1
    for entry in range(count):
        part = sums[entry, stat]
        if stat == last:  # stands for the first class, whose weight is what the others leave
            for other in range(last):
                part -= sums[entry, other]
        keys[entry] = part / sums[entry, last]
        orders[0, entry] = entry
    width = 1
    while width < count:
        for start in range(0, count, 2 * width):
            a = start
            middle = min(start + width, count)
            stop = min(start + 2 * width, count)
            b = middle
            for to in range(start, stop):
                takes_a = b == stop or (a < middle and keys[orders[0, a]] <= keys[orders[0, b]])
                orders[1, to] = orders[0, a if takes_a else b]
                a, b = a + takes_a, b + (not takes_a)
        for entry in range(count):
            orders[0, entry] = orders[1, entry]
        width *= 2
