"""Scores rows with stored models. A model never changes, so recent ones are kept."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from shardfit.learners._model import Model
from shardfit.messages._models import PredictReply, PredictRequest

if TYPE_CHECKING:
    from shardfit.learners._scoring import Scorer

_KEPT_MODELS = 8


class ScorerCache:
    def __init__(self, fetch: Callable[[str], bytes]) -> None:
        self._fetch = fetch
        self._scorer = lru_cache(_KEPT_MODELS)(self._load)
        self._used: WeakValueDictionary[str, Scorer] = WeakValueDictionary()

    def is_ready(self, model: str) -> bool:
        """Whether it is loaded, and its kernels are."""
        return model in self._used

    def predict(self, model: str, request: PredictRequest) -> PredictReply:
        scorer = self._scorer(model)
        predictions = scorer.score_records(request.rows, request.explain, request.decision)
        self._used[model] = scorer
        return PredictReply(model=model, predictions=predictions)

    def _load(self, model: str) -> "Scorer":
        from shardfit.learners._scoring import Scorer  # loads numba

        return Scorer(Model.from_bytes(self._fetch(model)))
