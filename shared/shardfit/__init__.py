"""shardfit trains models on a cluster over REST.

The names in `__all__`, and those of `shardfit.sklearn`, are the public Python interface.
All other modules are private, and may change in any release.
"""

from importlib import import_module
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
    from shardfit.store.row_sparse import RowSparse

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
    "AsyncClient": "client.async_client",
    "AsyncJob": "client.async_client",
    "Client": "client.client",
    "Job": "client.client",
    "Model": "client.model",
    "load": "client.model",
    "AsyncStore": "client.store.async_store",
    "Store": "client.store.store",
    "RowSparse": "store.row_sparse",
    "Sender": "client.streams.sender",
    "Answer": "client.streams.sender",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'shardfit' has no attribute {name!r}")
    return getattr(import_module(f"shardfit.{_MODULES[name]}"), name)
