"""Chooses which rows are held out, and checks that a ranking's queries are whole.

Both take a pass over some columns of the data set, so on a cluster datasplit does them. Importing it loads numba.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.numerics import hash_to_unit
from shardfit.errors import InvalidInputError, TooLargeError, quoted
from shardfit.formats.table import Table
from shardfit.learners.conversion import Conversion
from shardfit.learners.examples import MAX_QUERY_ROWS, read_examples
from shardfit.learners.validation.folds import NO_FOLD, Split
from shardfit.learners.validation.keys import read_group_keys, read_times, run_starts
from shardfit.messages.rows import SampleBatch
from shardfit.training.planning.survey import Survey, SurveyRequest

_MOST_COUNTED = 2_000_000  # rows or groups whose hashes are held at once. Past it, chance splits evenly enough.
_MOST_LISTED_GROUPS = 20_000
_MOST_LASTING_GROUPS = 500_000  # with rows in more than one period


class _TooFewError(InvalidInputError):
    """There are fewer rows, groups or times than the folds need."""


class _Units(NamedTuple):
    """What is dealt to the folds: rows, or the rows that one group has of one class."""

    hashes: Array  # float64
    strata: Array  # int64: classes, or all 0
    sizes: Array  # int64: rows

    def take(self, chosen: Array) -> "_Units":
        return _Units(*(array[chosen] for array in self))


def survey_rows(table: Table, request: SurveyRequest) -> Survey:
    """Return the split that the request asks for, and the range of the times. Refuse what cannot be split or ranked."""
    names = {column.name for column in table.schema.columns}
    if absent := [name for name in request.columns if name not in names]:
        raise InvalidInputError(f"the data has no column {quoted(absent[0])}")
    if request.task.ranking:
        _check_queries(table, request.task.ranking.group.name)
    survey = _choose_split(table, request)
    if survey.split:
        survey.held_out_rows, survey.split.unlearned = _inspect_folds(table, request, survey.split)
    return survey


def _choose_split(table: Table, request: SurveyRequest) -> Survey:
    if request.time:
        return _survey_times(table, request, request.time)
    if not request.shares:
        return Survey()
    try:
        units = _count_units(table, request)
    except _TooFewError:
        if not request.group or request.task.group or request.task.ranking:
            raise
        return _choose_split(table, request.model_copy(update={"group": None}))  # a qid that nobody asked to go by
    return Survey(split=_split_groups(units, request) if request.group else _split_rows(units, request))


def _inspect_folds(table: Table, request: SurveyRequest, split: Split) -> tuple[int, list[tuple[int, int]]]:
    """Count the held-out rows, and list each fold and class of which the fold's run has only such rows."""
    counts = np.zeros((2, len(request.shares), len(request.task.classes) or 1), np.int64)  # learned, and held out
    for batch, classes in _labelled_batches(table, request):
        for is_held_out, fold in np.ndindex(counts.shape[:2]):
            if is_held_out or not counts[0, fold].all():  # which is soon so in most data
                chosen = classes[split.select(batch, classes, fold, bool(is_held_out))]
                counts[is_held_out, fold] += np.bincount(chosen, minlength=counts.shape[2])
    unlearned = np.argwhere((counts[1] > 0) & (counts[0] == 0)).tolist() if request.task.classes else []
    return int(counts[1].sum()), [(fold, absent) for fold, absent in unlearned]


def _batches(table: Table, columns: list[str]) -> Iterator[SampleBatch]:
    for first, chunk in table.chunks(columns):
        named = {name: chunk.column(name) for name in columns}
        yield SampleBatch(count=chunk.count, columns=named, row_ids=np.arange(first, first + chunk.count))


def _labelled_batches(table: Table, request: SurveyRequest) -> Iterator[tuple[SampleBatch, Array]]:
    """Yield the rows that have a label, with their strata."""
    task = request.task.model_copy(update={"offset": None, "exposure": None, "ranking": None})
    for batch in map(Conversion(task).apply, _batches(table, request.columns)):
        examples = read_examples(batch, task, weight=None)
        yield batch.take(examples.kept), (examples.targets * bool(task.classes)).astype(np.int64)


def _check_queries(table: Table, group: str) -> None:
    """Refuse a query whose rows are not side by side, or are too many."""
    keys, firsts = np.empty(0, np.int64), np.empty(0, np.int64)
    runs = [(keys, firsts)]
    for batch in _batches(table, [group]):
        keys = read_group_keys(batch, group)
        starts = run_starts(keys)[:-1]
        runs.append((keys[starts], batch.row_ids[starts]))
    keys, firsts = map(np.concatenate, zip(*runs, strict=True))
    starts = run_starts(keys)[:-1]  # joins the runs that go on in the next chunk
    keys, firsts = keys[starts], firsts[starts]
    order = np.argsort(keys, kind="stable")
    if len(repeats := np.flatnonzero(keys[order][1:] == keys[order][:-1])):
        at = repeats[order[repeats + 1].argmin()]
        raise InvalidInputError(
            f"rows {firsts[order[at]] + 1:,} and {firsts[order[at + 1]] + 1:,} have the same {quoted(group)}, with "
            f"other queries between them: sort the rows by {quoted(group)}, and give each query an id of its own"
        )
    sizes = np.diff(firsts, append=table.schema.rows)
    if sizes.max(initial=0) > MAX_QUERY_ROWS:
        raise TooLargeError(
            f"the query that begins at row {firsts[sizes.argmax()] + 1:,} has {sizes.max():,} rows, "
            f"over the limit of {MAX_QUERY_ROWS:,}"
        )


def _count_units(table: Table, request: SurveyRequest) -> _Units:
    """Return the units in order of stratum and hash. Strata that have too many are left out.

    That depends on each stratum's own count alone, and so not on where chunks end.
    """
    pieces = [_Units(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))]
    n_strata = len(request.task.classes) or 1
    most = (_MOST_LISTED_GROUPS if request.group else _MOST_COUNTED) // n_strata
    is_counted = np.ones(n_strata, np.bool_)

    def merge() -> _Units:
        units = _merge(pieces)
        is_counted[np.bincount(units.strata, minlength=n_strata) > most] = False
        return units.take(is_counted[units.strata])

    for batch, strata in _labelled_batches(table, request):
        pieces.append(_Units(request.hashes(batch), strata, np.ones_like(strata)).take(is_counted[strata]))
        if sum(len(piece.hashes) for piece in pieces) > 2 * _MOST_COUNTED:
            pieces = [merge()]
    units = merge()
    if is_counted.all():
        _check_enough(len(np.unique(units.hashes)), "groups" if request.group else "rows with a label", request)
    return units


def _check_enough(count: int, units: str, request: SurveyRequest) -> None:
    folds = len(request.shares)
    needed = folds + 1 if folds == 1 or request.time else folds
    if count < needed:
        column = f" in {quoted(request.time or request.group)}" if request.time or request.group else ""
        purpose = "a holdout needs" if folds == 1 else f"{folds} folds need"
        raise _TooFewError(f"there are only {count} {units}{column}, and {purpose} at least {needed}{request.advice}")


def _merge(pieces: list[_Units]) -> _Units:
    units = _Units(*map(np.concatenate, zip(*pieces, strict=True)))
    units = units.take(np.lexsort((units.hashes, units.strata)))
    starts = np.union1d(run_starts(units.hashes), run_starts(units.strata))
    sizes = np.diff(np.append(0, np.cumsum(units.sizes))[starts])
    return _Units(units.hashes[starts[:-1]], units.strata[starts[:-1]], sizes)


def _even_cuts(shares: list[float]) -> Array:
    """Return the cuts that give each fold its share of numbers that are uniform from 0 to 1."""
    return np.array([1 - shares[0]]) if len(shares) == 1 else np.append(0.0, np.cumsum(shares)[:-1])


def _make_split(request: SurveyRequest, cuts: Array, hashes: Array | None = None, folds: Array | None = None) -> Split:
    return Split(
        **request.model_dump(include={"seed", "group", "time"}),
        cuts=np.atleast_2d(cuts),
        listed_hashes=np.empty(0) if hashes is None else hashes,
        listed_folds=np.empty(0, np.int32) if folds is None else folds,
    )


def _split_rows(units: _Units, request: SurveyRequest) -> Split:
    """Give each fold its share of each class to within a row, and of all rows too."""
    shares = request.shares
    cuts = np.tile(_even_cuts(shares), (len(request.task.classes) or 1, 1))
    starts = run_starts(units.strata).tolist()
    for start, stop in pairwise(starts):
        if len(shares) == 1:  # a class always keeps a row to learn from
            held_out = round(shares[0] * stop) - round(shares[0] * start)
            firsts = np.array([max(stop - start - held_out, 1)])
        else:
            firsts = np.append(
                0, np.cumsum(np.bincount(np.arange(start, stop) % len(shares), minlength=len(shares)))[:-1]
            )
        bounds = np.append(units.hashes[start:stop], 1.0)
        cuts[units.strata[start]] = np.where(firsts > 0, bounds[firsts], 0.0)
    return _make_split(request, cuts)


def _split_groups(units: _Units, request: SurveyRequest) -> Split:
    """Deal the groups out, each to the fold that most lacks its rarest class. Rare and large ones go first."""
    shares = [1 - request.shares[0], *request.shares] if len(request.shares) == 1 else request.shares
    stratum_rows = np.bincount(units.strata, units.sizes)
    units = units.take(np.lexsort((units.strata, stratum_rows[units.strata], units.hashes)))
    starts = run_starts(units.hashes)
    rarest = units.take(starts[:-1])
    size_classes = np.frexp(rarest.sizes)[1]  # sizes within a factor of two count as equal, so that the seed matters
    order = np.lexsort((rarest.hashes, -size_classes, rarest.strata, stratum_rows[rarest.strata]))
    filled = np.zeros((len(stratum_rows), len(shares)))
    totals = np.zeros(len(shares))
    folds = np.empty(len(order), np.int32)
    for n_left, group in zip(range(len(order), 0, -1), order.tolist(), strict=True):
        fullness = (filled[rarest.strata[group]] + rarest.sizes[group] / 2) / shares
        must_wait = (totals > 0) & (n_left <= np.count_nonzero(totals == 0))  # so that no fold stays empty
        folds[group] = fold = np.lexsort((totals / shares, fullness, must_wait))[0]
        own = slice(starts[group], starts[group + 1])
        filled[units.strata[own], fold] += units.sizes[own]
        totals[fold] += units.sizes[own].sum()
    folds += NO_FOLD if len(request.shares) == 1 else 0
    return _make_split(request, _even_cuts(request.shares), rarest.hashes, folds)


def _survey_times(table: Table, request: SurveyRequest, time: str) -> Survey:
    """Cut the rows into periods: one that is only learned from, and then one for each fold."""
    rate = _MOST_COUNTED / max(table.schema.rows, 1)
    first, last = math.inf, -math.inf
    sampled = [np.empty(0)]
    for batch, _ in _labelled_batches(table, request):
        times = read_times(batch, time).clip(-1e300, 1e300)
        first, last = times.min(initial=first), times.max(initial=last)
        sampled.append(times[hash_to_unit(0, batch.row_ids) < rate])
    survey = Survey(times=(first, last) if first <= last else None)
    if not request.shares:
        return survey
    distinct, counts = np.unique(np.concatenate(sampled), return_counts=True)
    _check_enough(len(distinct), "different times", request)
    folds = len(request.shares)
    wanted = np.array([1 - request.shares[0]]) if folds == 1 else np.arange(1, folds + 1) / (folds + 1)
    places = np.searchsorted(np.cumsum(counts) - counts / 2, wanted * counts.sum())
    steps = np.arange(folds)  # every period gets a time of its own
    places = np.maximum.accumulate(np.clip(places - steps, 1, len(distinct) - folds)) + steps
    survey.split = _make_split(request, distinct[places])
    if request.group:
        survey.split = _list_lasting_groups(table, request, time, survey.split)
    return survey


def _list_lasting_groups(table: Table, request: SurveyRequest, time: str, split: Split) -> Split:
    """Return the split with the first fold of each group that has rows in several periods."""
    pieces = []
    for batch, _ in _labelled_batches(table, request):
        folds = split.find_folds(read_times(batch, time)).astype(np.int64)
        pieces.append(_merge([_Units(request.hashes(batch), folds, np.ones_like(folds))]))
    units = _merge(pieces)
    hashes, firsts, periods = np.unique(units.hashes, return_index=True, return_counts=True)
    first_folds = units.strata[firsts].astype(np.int32)
    if not np.isin(np.arange(len(request.shares)), first_folds).all():
        raise InvalidInputError(
            f"a later period has no group of {quoted(request.group)} that is new in it, which leaves nothing to "
            "validate on: to validate on later rows of the same groups, give only the time"
        )
    if np.count_nonzero(periods > 1) > _MOST_LASTING_GROUPS:
        raise TooLargeError(f"with a group and a time, at most {_MOST_LASTING_GROUPS:,} groups may span two periods")
    return _make_split(request, split.cuts, hashes[periods > 1], first_folds[periods > 1])
