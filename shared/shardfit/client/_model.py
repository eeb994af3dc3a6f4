"""Where pickles of release 28190f2 look for this class."""

from shardfit.client.model import Model

__all__ = ["Model"]
