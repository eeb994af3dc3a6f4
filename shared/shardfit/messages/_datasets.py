"""Keeps old pickles loading: those of release 28190f2 name this module. Nothing else imports it."""

from shardfit.messages.datasets import ColumnInfo, Dataset, IndexRange, Reading, ReadOptions

__all__ = ["ColumnInfo", "Dataset", "IndexRange", "ReadOptions", "Reading"]
