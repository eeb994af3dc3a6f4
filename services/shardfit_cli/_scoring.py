"""`shardfit predict` and `shardfit evaluate`, which need no cluster."""

import csv
import io
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shardfit._files import replacing
from shardfit._threads import count_cores, lending_threads
from shardfit.formats._sources import list_files
from shardfit.learners._scoring import Scorer
from shardfit.messages._datasets import ReadOptions
from shardfit.messages._rows import SampleBatch
from shardfit_cli._model_files import load_model
from shardfit_cli._model_rows import read_for_task
from shardfit_cli._output import check_destination, print_json, print_table, show_metric, tell

_CONTRIBUTIONS_AT_ONCE = 1 << 22


def write_predictions(
    model: Path, data: str, options: ReadOptions, out: Path | None, explain: bool, decision: bool
) -> None:
    scorer, files = Scorer(load_model(model)), list_files([data])
    if out:
        check_destination(out, [model, *files])
    batches = read_for_task(files, options, scorer.task, scorer.inputs)
    batches = chain(list(islice(batches, 1)), batches)  # a fault at the top comes before any output
    names = [_as_text_in_a_spreadsheet(name) for name in scorer.task.classes]
    titles = ["prediction", *(f"p_{name}" for name in scorer.task.classes if scorer.has_probabilities)]
    titles += [f"decision{suffix}" for suffix in _suffixes(scorer) if decision]
    layout = pyarrow.csv.WriteOptions(
        include_header=False, quoting_style="needed" if '"' in _as_csv(names or titles) else "none"
    )
    if explain:
        scorer.explain(SampleBatch(count=0, columns={}, row_ids=np.arange(0)))  # a refusal comes before any output
        titles += _explanation_titles(scorer)
        batches = _in_pieces(batches, max(1, _CONTRIBUTIONS_AT_ONCE // scorer.explanation_size))
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as file, lending_threads(count_cores()):
        file.write(_as_csv(titles).encode())
        for batch in batches:
            scores = scorer.score(batch)
            columns = [pa.array(names).take(scores.predictions) if names else scores.predictions]
            columns += [] if scores.probabilities is None else [*scores.probabilities.T]
            columns += [*scores.margins] if decision else []
            if explain:
                columns += [*scorer.explain(batch).reshape(batch.count, scorer.explanation_size).T]
            text = pa.BufferOutputStream()
            pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), text, layout)
            file.write(text.getvalue())


def print_evaluation(model: Path, data: str, options: ReadOptions, as_json: bool) -> None:
    scorer = Scorer(load_model(model))
    evaluation = scorer.evaluate(
        read_for_task(list_files([data]), options, scorer.task, scorer.inputs, [scorer.task.label])
    )
    if evaluation.unlabelled:
        tell(f"note: Left out for lack of a label: {evaluation.unlabelled:,} rows.")
    if as_json:
        print_json({"rows": evaluation.rows, "metrics": evaluation.metrics})
    else:
        print(f"On {evaluation.rows:,} rows of {data}:")
        print_table([[name, show_metric(value)] for name, value in evaluation.metrics.items()])


def _as_csv(cells: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue()


def _suffixes(scorer: Scorer) -> list[str]:
    return [f"_{name}" for name in scorer.task.classes] if len(scorer.margin_classes) > 1 else [""]


def _explanation_titles(scorer: Scorer) -> list[str]:
    return [
        title
        for suffix in _suffixes(scorer)
        for title in (*(f"shap{suffix}_{name}" for name in scorer.explained), f"bias{suffix}")
    ]


def _in_pieces(batches: Iterator[SampleBatch], rows: int) -> Iterator[SampleBatch]:
    for batch in batches:
        for start in range(0, batch.count, rows):
            yield batch.take(slice(start, start + rows))


def _as_text_in_a_spreadsheet(name: str) -> str:
    """An apostrophe keeps a class that looks like a formula from running as one."""
    return (
        f"'{name}" if re.match(r"[=+\-@\t\r].", name, re.DOTALL) and not re.fullmatch(r"[-+][\d.e+-]+", name) else name
    )
