"""Scores rows with models fetched from the aggregator. A model never changes, so recent ones are kept."""

from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from shardfit.client._connection import Connection
from shardfit.learners._model import Model
from shardfit.messages._models import PredictReply, PredictRequest
from shardfit_service._settings import WorkerSettings

if TYPE_CHECKING:
    from shardfit.learners._scoring import Scorer

_KEPT_MODELS = 8


class ScorerCache:
    def __init__(self, settings: WorkerSettings) -> None:
        self._aggregator = Connection(settings.aggregator, settings.bearer)
        self._scorer = lru_cache(_KEPT_MODELS)(self._fetch)

    def predict(self, model: str, request: PredictRequest) -> PredictReply:
        return PredictReply(
            model=model, predictions=self._scorer(model).score_records(request.rows, request.explain, request.decision)
        )

    def close(self) -> None:
        self._aggregator.close()

    def _fetch(self, model: str) -> "Scorer":
        from shardfit.learners._scoring import Scorer  # loads numba

        content = self._aggregator.send("GET", f"/v1/models/{quote(model, safe='')}/file").content
        return Scorer(Model.from_bytes(content))
