"""shardfit trains models on a cluster over REST.

The names in `__all__`, and those of `shardfit.sklearn`, are the public Python interface.
Modules that start with an underscore are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardfit._errors import (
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
from shardfit._version import __version__

if TYPE_CHECKING:
    from shardfit.client._async_client import AsyncClient, AsyncJob
    from shardfit.client._async_store import AsyncStore
    from shardfit.client._client import Client, Job
    from shardfit.client._model import Model, load
    from shardfit.client._parameter_store import Store
    from shardfit.client._sender import Answer, Sender
    from shardfit.store._sums import RowSparse

__all__ = [
    "Answer",
    "AsyncClient",
    "AsyncJob",
    "AsyncStore",
    "Client",
    "ConflictError",
    "DiskFullError",
    "ForbiddenError",
    "InvalidInputError",
    "Job",
    "JobFailedError",
    "LostError",
    "Model",
    "NotFoundError",
    "RoundTimeoutError",
    "RowSparse",
    "Sender",
    "ShardfitError",
    "ShardfitWarning",
    "Store",
    "TooLargeError",
    "UnauthorizedError",
    "UnavailableError",
    "__version__",
    "load",
]

# Loaded on first use, since every command and service imports this package.
_MODULES = {
    "AsyncClient": "client._async_client",
    "AsyncJob": "client._async_client",
    "Client": "client._client",
    "Job": "client._client",
    "Model": "client._model",
    "load": "client._model",
    "AsyncStore": "client._async_store",
    "Store": "client._parameter_store",
    "RowSparse": "store._sums",
    "Sender": "client._sender",
    "Answer": "client._sender",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'shardfit' has no attribute {name!r}")
    return getattr(import_module(f"shardfit.{_MODULES[name]}"), name)
