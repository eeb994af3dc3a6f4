"""`shardfit predict` and `shardfit evaluate`, which need no cluster."""

import csv
import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, groupby, islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shardfit._errors import InvalidInputError, listing, quoted
from shardfit._files import replacing
from shardfit.formats._base import ReadSettings
from shardfit.formats._names import advice_on_names
from shardfit.formats._reading import files_with_content, parse_files
from shardfit.formats._sources import SourceFile, list_files
from shardfit.learners._features import holds_feature
from shardfit.learners._scoring import Scorer
from shardfit.messages._datasets import ReadOptions
from shardfit.messages._models import NamedColumn
from shardfit.messages._rows import SampleBatch
from shardfit_cli._model_files import load_model
from shardfit_cli._output import check_destination, print_json, print_table, show_metric, tell

_CONTRIBUTIONS_AT_ONCE = 1 << 22


def write_predictions(model: Path, data: str, options: ReadOptions, out: Path | None, explain: bool) -> None:
    scorer, files = Scorer(load_model(model)), list_files([data])
    if out:
        check_destination(out, [model, *files])
    batches = _read(files, options, scorer, [])
    batches = chain(list(islice(batches, 1)), batches)  # a fault at the top comes before any output
    names = [_as_text_in_a_spreadsheet(name) for name in scorer.task.classes]
    titles = ["prediction", *(f"p_{name}" for name in scorer.task.classes)]
    layout = pyarrow.csv.WriteOptions(
        include_header=False, quoting_style="needed" if '"' in _as_csv(titles) else "none"
    )
    if explain:
        titles += _explanation_titles(scorer)
        batches = _in_pieces(batches, max(1, _CONTRIBUTIONS_AT_ONCE // scorer.explanation_size))
    with replacing(out) if out else nullcontext(sys.stdout.buffer) as file:
        file.write(_as_csv(titles).encode())
        for batch in batches:
            scores = scorer.score(batch)
            columns = [scores.predictions]
            if scores.probabilities is not None:
                columns = [pa.array(names).take(scores.predictions), *scores.probabilities.T]
            if explain:
                columns += [*scorer.explain(batch).reshape(batch.count, scorer.explanation_size).T]
            text = pa.BufferOutputStream()
            pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), text, layout)
            file.write(text.getvalue())


def print_evaluation(model: Path, data: str, options: ReadOptions, as_json: bool) -> None:
    scorer = Scorer(load_model(model))
    evaluation = scorer.evaluate(_read(list_files([data]), options, scorer, [scorer.task.label]))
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


def _explanation_titles(scorer: Scorer) -> list[str]:
    suffixes = [f"_{name}" for name in scorer.task.classes] if len(scorer.margin_classes) > 1 else [""]
    return [
        title
        for suffix in suffixes
        for title in (*(f"shap{suffix}_{name}" for name in scorer.explained), f"bias{suffix}")
    ]


def _in_pieces(batches: Iterator[SampleBatch], rows: int) -> Iterator[SampleBatch]:
    for batch in batches:
        for start in range(0, batch.count, rows):
            yield batch.take(slice(start, start + rows))


def _read(
    files: list[SourceFile], options: ReadOptions, scorer: Scorer, also: Sequence[NamedColumn]
) -> Iterator[SampleBatch]:
    expected = {column.name: column.kind for column in (*scorer.inputs, *also)}
    verbatim = [column.name for column in scorer.inputs]
    settings = ReadSettings(options=options, expected=expected, only_expected=True, verbatim=verbatim)
    files, first_row = files_with_content(files), 0
    for position, chunks in groupby(parse_files(files, settings), lambda parsed: parsed.position):
        absent = list(expected)
        for parsed, following in pairwise(chain(chunks, [None])):
            assert parsed is not None
            rows, reading, names = parsed.chunk.rows, parsed.part.reading, parsed.chunk.names
            absent = [name for name in absent if not holds_feature(rows, name)]
            if reading.header is False and names[0] == "c0" and not absent:
                _check_positions(files[position], names, scorer)
            if absent and not (following and reading.format == "jsonl"):  # where a key may first come further down
                advice = advice_on_names(names, [reading]) or f"it has {listing(names)}"
                file = quoted(files[position].name, 200)
                raise InvalidInputError(f"{file} has no column {listing(absent)}, which the model needs: {advice}")
            columns = {column.name: rows.column(column.name) for column in also} | rows.columns
            yield SampleBatch(count=rows.count, columns=columns, row_ids=np.arange(first_row, first_row + rows.count))
            first_row += rows.count


def _check_positions(file: SourceFile, names: Sequence[str], scorer: Scorer) -> None:
    """Without a header, leaving out the label would shift the columns after it."""
    if lacking := [
        one.name for one in scorer.task.features if re.fullmatch(r"c\d+", one.name) and one.name not in names
    ]:
        raise InvalidInputError(
            f"{quoted(file.name, 200)} has no header and no column {listing(lacking)}, unlike the training data: "
            "say which columns it has with --names"
        )


def _as_text_in_a_spreadsheet(name: str) -> str:
    """An apostrophe keeps a class that looks like a formula from running as one."""
    return (
        f"'{name}" if re.match(r"[=+\-@\t\r].", name, re.DOTALL) and not re.fullmatch(r"[-+][\d.e+-]+", name) else name
    )
