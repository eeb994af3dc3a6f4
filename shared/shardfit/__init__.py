"""shardfit trains models on a cluster over REST.

The names in `__all__` are the public Python interface. Modules that start with an underscore are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardfit._errors import (
    ConflictError,
    InvalidInputError,
    LostError,
    NotFoundError,
    RoundTimeoutError,
    ShardfitError,
    UnavailableError,
)
from shardfit._version import __version__

if TYPE_CHECKING:
    from shardfit.client._async_store import AsyncStore
    from shardfit.client._parameter_store import Store
    from shardfit.client._sender import Answer, Sender
    from shardfit.store._sums import RowSparse

__all__ = [
    "Answer",
    "AsyncStore",
    "ConflictError",
    "InvalidInputError",
    "LostError",
    "NotFoundError",
    "RoundTimeoutError",
    "RowSparse",
    "Sender",
    "ShardfitError",
    "Store",
    "UnavailableError",
    "__version__",
]

# Loaded on first use, since every command and service imports this package.
_MODULES = {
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
