"""Every learner, by the name that users give it."""

from dataclasses import replace
from typing import NamedTuple

from shardfit.errors import InvalidInputError, quoted, suggestion
from shardfit.learners.auto.learner import AUTO
from shardfit.learners.auto.members import MEMBERS
from shardfit.learners.interfaces import Learner
from shardfit.learners.model import Model, read_model
from shardfit.learners.settings import Settings
from shardfit.messages.codec import validate

LEARNERS: dict[str, Learner] = {**MEMBERS, "auto": AUTO}


class OpenedModel(NamedTuple):
    model: Model
    content: bytes  # of its file in shardfit's format
    notes: list[str]


def find_learner(name: str) -> Learner:
    """Return the learner of this name, or raise an error that suggests the nearest."""
    if name not in LEARNERS:
        raise InvalidInputError(f"unknown learner {quoted(name)}: {suggestion(name, LEARNERS)}")
    return LEARNERS[name]


def load_model(content: bytes) -> Model:
    """Parse and check the file of any learner's model."""
    return read_model(content, lambda name: find_learner(name).parameters)


def with_threshold(model: Model, threshold: float | None) -> Model:
    """Return the model that training with this threshold would have given."""
    params = model.params | {"threshold": validate(Settings, {"threshold": threshold}).threshold}
    validate(find_learner(model.learner).settings, params).check_threshold(model.task)
    return replace(model, params=params)


def open_model(content: bytes, label: str | None = None, classes: list[str] | None = None) -> OpenedModel:
    """Read a model of shardfit's, XGBoost's or LightGBM's. The last two do not name their label or their classes."""
    if not content.startswith(b'{"format":"shardfit-model"'):
        from shardfit.learners.trees.importing.formats import import_model

        if imported := import_model(content, label or "label", classes):
            return OpenedModel(imported[0], imported[0].to_bytes(), imported[1])
    model = load_model(content)
    if label or classes:
        raise InvalidInputError("a shardfit model has its own label and classes: they can be given only to an import")
    return OpenedModel(model, content, [])
