"""A scoring job's messages. datasplit reads its rows and writes its parts, and a worker scores one part at a time.

A part is a run of chunks, and has the same bytes whoever scores it. So writing it again loses and doubles no row.
"""

from collections.abc import Sequence

from shardfit.formats.chunks import PackedChunk
from shardfit.messages.analysis import AnalysisRequest
from shardfit.messages.codec import Message
from shardfit.messages.datasets import Dataset
from shardfit.messages.jobs import Layout, ScoringRequest, TableFormat
from shardfit.scoring.inputs import InputSchema

_PART_ROWS = 200_000


class ScoringSpec(Message):
    """What datasplit needs in order to read a scoring job's rows."""

    is_bulky = True

    request: ScoringRequest
    intake: InputSchema


class ScoringRows(Message):
    dataset: Dataset
    chunk_rows: list[int]
    """Once the data set is ready."""


class ScoringChunk(Message):
    """One chunk of a job's rows, as a worker fetches it."""

    first_row: int
    chunk: PackedChunk


class ScorePartRequest(Message):
    """Asks a worker to score these chunks, and to store the result as one part."""

    model: str
    layout: Layout
    part: int
    chunks: list[int]
    analyze: AnalysisRequest | None = None
    rows: int = 0
    """Of the whole job."""


def dataset_of(job: str) -> str:
    """Return the id of the data set that holds a job's rows while it runs."""
    return f"data-{job.removeprefix('job-')}"


def cut_parts(chunk_rows: Sequence[int], is_whole: bool = False) -> list[list[int]]:
    """Return the chunks of each part, given each chunk's number of rows. If `is_whole`, there is one part."""
    parts: list[list[int]] = []
    rows = _PART_ROWS
    for chunk, count in enumerate(chunk_rows):
        if count and rows >= _PART_ROWS and not (is_whole and parts):
            parts.append([])
            rows = 0
        if count:
            parts[-1].append(chunk)
            rows += count
    return parts or [[0]]  # a table with no rows still has its header


def name_part(part: int, parts: int, format: TableFormat) -> str:
    """Return the name of a part's file. Names sort as their rows do."""
    return f"part-{part:0{max(5, len(str(parts - 1)))}}.{format}"
