"""From rows to the table of their predictions."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.errors import InvalidInputError, quoted
from shardfit.formats.cells.arrow_types import kind_of_type
from shardfit.formats.chunks import Chunk
from shardfit.learners.scorer import Scorer
from shardfit.messages.jobs import Layout, Scored
from shardfit.messages.rows import SampleBatch
from shardfit.scoring.inputs import as_batch
from shardfit.scoring.writers import FORMULA, SIGNED_NUMBER, class_cells

_CONTRIBUTIONS_AT_ONCE = 1 << 22


class Tabulator:
    """Turns chunks into tables of predictions, and gathers in `scored` what a user should know of them."""

    def __init__(self, scorer: Scorer, layout: Layout) -> None:
        self.scored = Scored()
        self._scorer = scorer
        self._layout = layout
        classes = scorer.task.classes
        self._classes = class_cells(scorer.task, layout.format)
        quantiles = [f"q_{level}" for level in scorer.task.quantiles]
        suffixes = [f"_{name}" for name in classes or quantiles] if scorer.task.margins > 1 else [""]
        self._titles = [*layout.keep, "prediction", *(f"p_{name}" for name in classes if scorer.has_probabilities)]
        self._titles += quantiles
        self._titles += [f"decision{suffix}" for suffix in suffixes if layout.decision]
        if layout.explain:
            scorer.explain(SampleBatch(count=0, columns={}, row_ids=np.arange(0)))  # a refusal comes before any output
            for suffix in suffixes:
                self._titles += [*(f"shap{suffix}_{name}" for name in scorer.explained), f"bias{suffix}"]
        counts = Counter(self._titles)
        if twice := [name for name in layout.keep if counts[name] > 1]:
            raise InvalidInputError(
                f"the output would have two columns called {quoted(twice[0])}: keep it once, or rename it"
            )

    def tables(self, chunks: Iterable[tuple[int, Chunk]]) -> Iterator[pa.Table]:
        """Yield at least one table for each chunk. A chunk comes after the id of its first row."""
        most = max(1, _CONTRIBUTIONS_AT_ONCE // self._scorer.explanation_size) if self._layout.explain else None
        for first_row, chunk in chunks:
            count = chunk.rows.count
            for start in range(0, count or 1, most or count or 1):
                some = chunk.take(np.arange(start, min(start + most, count))) if most else chunk
                yield self._table(as_batch(first_row + start, some), some)

    def _table(self, batch: SampleBatch, chunk: Chunk) -> pa.Table:
        kept = chunk.kept
        scorer = self._scorer
        layout = self._layout
        scores = self._scorer.score(batch)
        columns = [kept[name] if name in kept else pa.repeat("", batch.count) for name in layout.keep]
        formulas = sum(map(_count_formulas, columns)) if layout.format == "csv" else 0
        columns.append(self._classes.take(scores.predictions) if scorer.task.classes else scores.predictions)
        columns += [] if scores.probabilities is None else [*scores.probabilities.T]
        columns += [*scores.margins] if scorer.task.quantiles else []
        columns += [*scores.margins] if layout.decision else []
        if layout.explain:
            columns += [*scorer.explain(batch).reshape(batch.count, scorer.explanation_size).T]
        self.scored = self.scored.plus(scorer.review(batch, chunk.notes)).plus(Scored(formulas=formulas))
        return pa.table(columns, names=self._titles)


def _count_formulas(cells: pa.Array) -> int:
    """Return how many of the cells a spreadsheet would run as formulas."""
    if kind_of_type(cells.type) != "categorical":
        return 0
    cells = cells.cast(pa.string())
    suspects = cells.filter(pc.match_substring_regex(cells, FORMULA))
    return len(suspects.filter(pc.invert(pc.match_substring_regex(suspects, SIGNED_NUMBER))))
