"""Where pickles of release 28190f2 look for these classes."""

from shardfit.messages.datasets import ColumnInfo, Dataset, IndexRange, Reading, ReadOptions

__all__ = ["ColumnInfo", "Dataset", "IndexRange", "ReadOptions", "Reading"]
