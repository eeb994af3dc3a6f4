"""A worker's part in a scoring job."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from tempfile import TemporaryFile
from typing import Annotated

from shardfit.errors import UnavailableError
from shardfit.formats.chunks import Chunk
from shardfit.messages.analysis import add_bin_counts
from shardfit.messages.codec import ARROW
from shardfit.messages.common import Id
from shardfit.messages.jobs import Scored
from shardfit.scoring.drift import count_summary_bins
from shardfit.scoring.inputs import as_batch
from shardfit.scoring.protocol import ScorePartRequest, ScoringChunk, dataset_of
from shardfit.scoring.writers import write_tables
from shardfit.transport.connection import Connection
from shardfit_service.datasplit_client import DatasplitClient
from shardfit_service.http.routing import from_state, make_router
from shardfit_service.model_cache import ScorerCache
from shardfit_worker.context import WorkerContext

_SEND_BYTES = 1 << 20


class PartScorer:
    def __init__(self, context: WorkerContext, scorers: ScorerCache) -> None:
        self._settings = context.settings
        self._context = context
        self._scorers = scorers

    def score(self, job: str, request: ScorePartRequest) -> Scored:
        """Fetch the part's rows from datasplit, score them, send it the finished file, and return a summary."""
        from shardfit.scoring.evaluation import Analyst  # loads numba
        from shardfit.scoring.tables import Tabulator

        addresses = self._context.datasplit
        if not addresses.url:
            raise UnavailableError("the worker knows of no datasplit yet")
        scorer = self._scorers.load(request.model).scorer
        tabulator = Tabulator(scorer, request.layout)
        analyst = Analyst(scorer, request.analyze, request.rows) if request.analyze else None
        bin_counts: dict[str, list[int]] = {}
        path = f"/internal/scorings/{job}"
        token = self._settings.bearer
        with (
            closing(Connection(addresses.url, token, ARROW)) as lead,
            closing(DatasplitClient(token, ARROW, lambda: self._context.datasplit.roster)) as several,
            TemporaryFile(dir=self._settings.scratch) as part,
        ):
            row_map = several.fetch_row_map(dataset_of(job)) if addresses.roster else None

            def chunks() -> Iterator[tuple[int, Chunk]]:
                for chunk in request.chunks:
                    if row_map:
                        fetched = several.fetch_chunk(dataset_of(job), row_map, chunk)
                    else:
                        fetched = lead.call(ScoringChunk, "GET", f"{path}/chunks/{chunk}")
                    unpacked = fetched.chunk.unpack({})
                    batch = as_batch(fetched.first_row, unpacked)
                    bin_counts.update(
                        add_bin_counts(bin_counts, count_summary_bins(scorer.task, scorer.convert(batch)))
                    )
                    if analyst:
                        analyst.add(batch)
                    yield fetched.first_row, unpacked

            write_tables(tabulator.tables(chunks()), part, request.layout.format)
            scored = tabulator.scored.plus(analyst.finish() if analyst else Scored()).plus(
                Scored(bin_counts=bin_counts)
            )
            part.seek(0)
            content = iter(partial(part.read, _SEND_BYTES), b"")
            send = partial(lead.send, "PUT", f"{path}/parts/{request.part}", content=content)
            if addresses.roster:
                several.while_alive(addresses.roster.lead, lambda url: send())
            else:
                send()
        return scored


router = make_router("/internal/scorings", "internal")


@router.post("/{job}/parts")
def score_part(scorer: Annotated[PartScorer, from_state("part_scorer")], job: Id, request: ScorePartRequest) -> Scored:
    """Score one part. The answer comes once datasplit has stored it."""
    return scorer.score(job, request)
