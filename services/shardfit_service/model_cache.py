"""Scores rows with stored models. A model never changes, so recent ones are kept."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardfit.learners.registry import load_model
from shardfit.messages.models import PredictReply, PredictRequest
from shardfit.util.lru import SizedCache

if TYPE_CHECKING:
    from shardfit.learners.scorer import Scorer

_MEMORY_FACTOR = 2  # a loaded model's memory, over the size of its file
_MODEL_BYTES = 100_000  # that any model takes
_LARGE_FILE_BYTES = 1 << 20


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


@dataclass
class _Entry:
    loaded: LoadedModel
    has_scored: bool = False


class ScorerCache:
    """The most recently used models, up to `max_bytes()` of memory. `fetch` returns a model's file by its id."""

    def __init__(self, fetch: Callable[[str], bytes], max_bytes: Callable[[], float]) -> None:
        self._fetch = fetch
        self._entries = SizedCache[_Entry](max_bytes)
        self._loading_large = threading.Lock()  # since parsing takes several times a model's size

    @property
    def size(self) -> int:
        return self._entries.size

    def load(self, model: str) -> LoadedModel:
        return self._load(model).loaded

    def is_ready(self, model: str) -> bool:
        """Return whether a model is loaded and has scored before, so that its kernels are loaded too."""
        entry = self._entries.get(model)
        return entry is not None and entry.has_scored

    def predict(self, model: str, request: PredictRequest) -> PredictReply:
        entry = self._load(model)
        reply = entry.loaded.predict(request)
        entry.has_scored = True
        return reply

    def _load(self, model: str) -> _Entry:
        if entry := self._entries.get(model):
            return entry
        content = self._fetch(model)
        with self._loading_large if len(content) > _LARGE_FILE_BYTES else nullcontext():
            entry = self._entries.get(model) or _Entry(LoadedModel.of(model, content))
            self._entries.add(model, entry, _MODEL_BYTES + _MEMORY_FACTOR * len(content))
        return entry
