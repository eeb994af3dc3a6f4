"""Where pickles of release 28190f2 look for these classes."""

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
