"""Upgrades the stored data sets of cache version 2, which have no reading rules."""

from shardfit.formats.cells.casting import MISSING_MARKERS
from shardfit.messages.datasets import SPARSE_KINDS, TEXT_KINDS, Dataset, ReadRules
from shardfit_datasplit.cache import CACHE_VERSION
from shardfit_datasplit.ingest import Contents


def upgrade_dataset(dataset: Dataset, contents: Contents) -> None:
    """Make a stored data set keep its rows, even if they must be parsed again, and give it the rules that it had."""
    if contents.cache_version > 2:
        return
    if dataset.state != "ready":
        contents.cache_version = CACHE_VERSION
        return
    options = contents.settings.options
    kinds = dataset.known_kinds()
    if not set(SPARSE_KINDS).isdisjoint(kinds.values()):
        return
    marks = {reading.decimal or options.decimal or "." for reading in dataset.readings}
    orders = {reading.date_order or options.date_order for reading in dataset.readings} - {None}
    decimal = marks.pop() if len(marks) == 1 else None
    order = orders.pop() if len(orders) == 1 else None
    contents.settled = options.model_copy(update={"kinds": kinds, "decimal": decimal})

    dataset.rules = ReadRules(decimal="," if decimal == "," else None, missing=options.missing or [])
    may_keep_markers = options.missing is not None or any(one.format == "parquet" for one in dataset.readings)
    for name, kind in kinds.items():
        if kind == "timestamp":
            dataset.rules.update(name, date_order=order)
        elif kind in TEXT_KINDS and may_keep_markers:
            dataset.rules.update(name, kept_markers=sorted(set(MISSING_MARKERS).difference(options.missing or ())))
