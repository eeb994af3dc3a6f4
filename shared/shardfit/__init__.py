"""shardfit trains models on a cluster over REST.

The names in `__all__` are the public Python interface. Modules that start with an underscore are private.
"""

from shardfit._version import __version__

__all__ = ["__version__"]
