"""Scores rows with stored models. A model never changes, so recent ones are kept."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from shardfit.learners._model import Model
from shardfit.messages._models import PredictReply, PredictRequest

if TYPE_CHECKING:
    from shardfit.learners._scoring import Scorer

_KEPT_MODELS = 8


class ScorerCache:
    def __init__(self, fetch: Callable[[str], bytes]) -> None:
        self._fetch = fetch
        self._scorer = lru_cache(_KEPT_MODELS)(self._load)

    def predict(self, model: str, request: PredictRequest) -> PredictReply:
        return PredictReply(
            model=model, predictions=self._scorer(model).score_records(request.rows, request.explain, request.decision)
        )

    def _load(self, model: str) -> "Scorer":
        from shardfit.learners._scoring import Scorer  # loads numba

        return Scorer(Model.from_bytes(self._fetch(model)))
