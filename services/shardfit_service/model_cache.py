"""Scores rows with stored models. A model never changes, so recent ones are kept."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from shardfit.learners.registry import load_model
from shardfit.messages.models import PredictReply, PredictRequest

if TYPE_CHECKING:
    from shardfit.learners.scorer import Scorer

_KEPT_MODELS = 8


@dataclass(frozen=True)
class LoadedModel:
    """A model that is ready to score rows, with the name and the checksum that its replies give."""

    name: str
    sha256: str
    scorer: "Scorer"

    @classmethod
    def of(cls, name: str, content: bytes) -> "LoadedModel":
        from shardfit.learners.scorer import Scorer  # loads numba

        return cls(name, hashlib.sha256(content).hexdigest(), Scorer(load_model(content)))

    def predict(self, request: PredictRequest) -> PredictReply:
        predictions, scored = self.scorer.score_records(request.rows, request.explain, request.decision)
        return PredictReply(
            model=self.name, sha256=self.sha256, predictions=predictions, notes=scored.notes(), **dict(scored.gaps)
        )


class ScorerCache:
    """The most recently used models. `fetch` returns a model's file by its id."""

    def __init__(self, fetch: Callable[[str], bytes]) -> None:
        self.load = lru_cache(_KEPT_MODELS)(lambda model: LoadedModel.of(model, fetch(model)))
        self._used: WeakValueDictionary[str, LoadedModel] = WeakValueDictionary()

    def is_ready(self, model: str) -> bool:
        """Return whether a model is loaded and has scored before, so that its kernels are loaded too."""
        return model in self._used

    def predict(self, model: str, request: PredictRequest) -> PredictReply:
        loaded = self.load(model)
        reply = loaded.predict(request)
        self._used[model] = loaded
        return reply
