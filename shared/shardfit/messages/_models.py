"""Keeps old pickles loading: those of release 28190f2 name this module. Nothing else imports it."""

from shardfit.messages.models import (
    Alias,
    Contributions,
    ModelInfo,
    NamedColumn,
    Prediction,
    PredictReply,
    Target,
    Task,
)

__all__ = ["Alias", "Contributions", "ModelInfo", "NamedColumn", "PredictReply", "Prediction", "Target", "Task"]
