"""A scoring job's messages. datasplit reads its rows and writes its parts, and a worker scores one part at a time.

A part is a run of chunks, and has the same bytes whoever scores it. So writing it again loses and doubles no row.
"""

from collections.abc import Sequence

from pydantic import Field

from shardfit._errors import quoted
from shardfit.formats._base import PackedChunk
from shardfit.messages._codec import Message
from shardfit.messages._datasets import Dataset
from shardfit.messages._jobs import Gaps, Layout, ScoringRequest, TableFormat
from shardfit.scoring._inputs import Intake

_PART_ROWS = 200_000
_LISTED_COLUMNS = 8


class ScoringOrder(Message):
    request: ScoringRequest
    intake: Intake


class ScoringRows(Message):
    dataset: Dataset
    chunk_rows: list[int]
    """Once the data set is ready."""


class Piece(Message):
    first_row: int
    chunk: PackedChunk


class PartOrder(Message):
    model: str
    layout: Layout
    part: int
    chunks: list[int]


class Scored(Message):
    rows: int = 0
    formulas: int = 0
    """Kept cells that a spreadsheet would run."""
    gaps: Gaps = Field(default_factory=Gaps)

    def plus(self, other: "Scored") -> "Scored":
        return Scored(
            rows=self.rows + other.rows, formulas=self.formulas + other.formulas, gaps=self.gaps.plus(other.gaps)
        )

    def notes(self) -> list[str]:
        notes = []
        if unseen := sorted(self.gaps.unseen.items(), key=lambda entry: -entry[1])[:_LISTED_COLUMNS]:
            counts = ", ".join(f"{rows:,} in {quoted(name)}" for name, rows in unseen)
            notes.append(f"Rows with a category that the model does not know: {counts}.")
        if self.formulas:
            notes.append(
                f"{self.formulas:,} kept cell(s) begin like a formula: import the file into a spreadsheet as text."
            )
        return notes


def dataset_of(job: str) -> str:
    """The id of the data set that holds its rows while it runs."""
    return f"data-{job.removeprefix('job-')}"


def cut_parts(chunk_rows: Sequence[int]) -> list[list[int]]:
    parts: list[list[int]] = []
    rows = _PART_ROWS
    for chunk, count in enumerate(chunk_rows):
        if count and rows >= _PART_ROWS:
            parts.append([])
            rows = 0
        if count:
            parts[-1].append(chunk)
            rows += count
    return parts or [[0]]  # a table with no rows still has its header


def name_part(part: int, parts: int, format: TableFormat) -> str:
    """Names sort as their rows do."""
    return f"part-{part:0{max(5, len(str(parts - 1)))}}.{format}"
