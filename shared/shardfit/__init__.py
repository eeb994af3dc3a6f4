"""shardfit trains models on a cluster over REST.

The names in `__all__`, and those of `shardfit.sklearn`, are the public Python interface.
All other modules are private, and may change in any release.

client/     The public classes: `Client`, `Model`, `Store` and `Sender`. sklearn.py has the estimators.
training/   How a job goes from round to round, on one worker or many.
scoring/    Predictions for whole tables. streams/ has the live learners.
learners/   Boosting, forests, linear models and SVMs, behind common interfaces.
formats/    Reading files and frames as rows.
stats/      The statistics that workers push, and how they add up. store/ has the rules of push and pull.
transport/  HTTP calls to a service. messages/ has what they carry.
compute/    Compiled kernels' support, threads and arrays. util/ has files and progress bars.
errors.py   The errors that users see.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shardfit._version import __version__
from shardfit.errors import (
    ConflictError,
    DiskFullError,
    ForbiddenError,
    InvalidInputError,
    JobFailedError,
    LostError,
    NotFoundError,
    RoundTimeoutError,
    ShardfitError,
    ShardfitWarning,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
)

if TYPE_CHECKING:
    from shardfit.client.async_client import AsyncClient, AsyncJob
    from shardfit.client.client import Client, Job
    from shardfit.client.model import Model, load
    from shardfit.client.store.async_store import AsyncStore
    from shardfit.client.store.store import Store
    from shardfit.client.streams.sender import Answer, Sender
    from shardfit.messages.cluster import WorkerInfo
    from shardfit.messages.datasets import Dataset
    from shardfit.messages.jobs import Job as JobInfo
    from shardfit.messages.jobs import JobEvent, Metrics
    from shardfit.messages.models import Alias, ModelInfo, Prediction, PredictReply
    from shardfit.messages.streams import DaemonInfo
    from shardfit.store.row_sparse import RowSparse

__all__ = [
    "Alias",
    "Answer",
    "AsyncClient",
    "AsyncJob",
    "AsyncStore",
    "Client",
    "ConflictError",
    "DaemonInfo",
    "Dataset",
    "DiskFullError",
    "ForbiddenError",
    "InvalidInputError",
    "Job",
    "JobEvent",
    "JobFailedError",
    "JobInfo",
    "LostError",
    "Metrics",
    "Model",
    "ModelInfo",
    "NotFoundError",
    "PredictReply",
    "Prediction",
    "RoundTimeoutError",
    "RowSparse",
    "Sender",
    "ShardfitError",
    "ShardfitWarning",
    "Store",
    "TooLargeError",
    "UnauthorizedError",
    "UnavailableError",
    "WorkerInfo",
    "__version__",
    "load",
]

# Loaded on first use, since every command and service imports this package.
_LAZY_NAMES = {
    "AsyncClient": "client.async_client:AsyncClient",
    "AsyncJob": "client.async_client:AsyncJob",
    "Client": "client.client:Client",
    "Job": "client.client:Job",
    "Model": "client.model:Model",
    "load": "client.model:load",
    "AsyncStore": "client.store.async_store:AsyncStore",
    "Store": "client.store.store:Store",
    "Answer": "client.streams.sender:Answer",
    "Sender": "client.streams.sender:Sender",
    "WorkerInfo": "messages.cluster:WorkerInfo",
    "Dataset": "messages.datasets:Dataset",
    "JobInfo": "messages.jobs:Job",
    "JobEvent": "messages.jobs:JobEvent",
    "Metrics": "messages.jobs:Metrics",
    "Alias": "messages.models:Alias",
    "ModelInfo": "messages.models:ModelInfo",
    "Prediction": "messages.models:Prediction",
    "PredictReply": "messages.models:PredictReply",
    "DaemonInfo": "messages.streams:DaemonInfo",
    "RowSparse": "store.row_sparse:RowSparse",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'shardfit' has no attribute {name!r}")
    return resolve_name(f"shardfit.{_LAZY_NAMES[name]}")
