"""The messages by which several datasplits learn of each other, copy their catalog, and say who serves which rows."""

from shardfit.messages.codec import Message


class Roster(Message):
    """The datasplits that are alive, as the aggregator sees them."""

    urls: dict[str, str]
    """By id. The first is the lead, which the aggregator calls for everything but rows."""

    @property
    def lead(self) -> str | None:
        return next(iter(self.urls), None)


class DatasplitStatus(Message):
    """A datasplit's answer to a roster."""

    id: str
    """It is kept in the state folder, so it outlasts a restart and a change of address."""
    release: str
    last_change: str
    """A text that changes whenever the datasplit restarts or its catalog changes."""


class RecordVersions(Message):
    versions: dict[str, int]
    """Of each record in a catalog, deleted ones included, by `COLLECTION/ID`."""


class RecordCopy(Message):
    """One record of a catalog, on its way to another datasplit."""

    is_bulky = True

    version: int
    document: str | None
    """The record as JSON, or null if it is deleted."""


class RowRun(Message):
    """Consecutive rows whose files one datasplit has parsed."""

    start: int
    stop: int
    first_chunk: int
    owner: str
    is_upload: bool
    """Whether the files are uploads, which only the owner has."""


class RowMap(Message):
    """Which datasplit serves which rows of a data set."""

    runs: list[RowRun]
    digest: str
    """A hash of the rows. Requests carry it, so that a datasplit which has other rows refuses them."""
