"""Keeps a training job's latest checkpoint, and the steps up to it, in the state folder."""

from contextlib import suppress

from shardfit._version import __version__
from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.messages.codec import ARROW, Message
from shardfit.training.coordinator import SavedJob
from shardfit.training.protocol import Checkpoint, Step
from shardfit_service.storage.documents import Entry, Records

# Raise it when a learner would continue differently from the same checkpoint. Unfinished jobs then begin again.
CHECKPOINT_VERSION = 2

_FORMAT = f"{CHECKPOINT_VERSION}/{__version__}"


class _StoredCheckpoint(Message):
    format: str
    checkpoint: Checkpoint


class _StoredSteps(Message):
    """The steps between two checkpoints, as the later one needs them. A later step may supersede the last few."""

    steps: list[Step]


class Checkpoints:
    """One job's checkpoint on disk. Every call blocks."""

    def __init__(self, job: str, records: Records) -> None:
        self._records = records
        self._checkpoint_collection = f"checkpoint/{job}"
        self._steps_collection = f"steps/{job}"
        self._saved_steps = 0

    def load(self) -> SavedJob | None:
        """Return what was saved. If that is incomplete or of another release, erase it and return None."""
        with suppress(InvalidInputError):  # another release's fields
            for stored in self._records.all(self._checkpoint_collection, _StoredCheckpoint, ARROW):
                groups = self._records.all(self._steps_collection, _StoredSteps, ARROW)
                steps = [step for group in groups for step in group.steps]
                if stored.format == _FORMAT and len(steps) == stored.checkpoint.version + 1:
                    self._saved_steps = len(steps)
                    return SavedJob(stored.checkpoint, steps)
        self.erase()
        return None

    def save(self, saved: SavedJob) -> None:
        """Write the checkpoint and the steps since the last one, in one transaction."""
        stored = _StoredCheckpoint(format=_FORMAT, checkpoint=saved.checkpoint)
        entries: list[Entry] = [(self._checkpoint_collection, "", stored)]
        steps = saved.steps[self._saved_steps :]
        if steps:
            entries.append((self._steps_collection, str(self._saved_steps), _StoredSteps(steps=steps)))
        with suppress(TooLargeError):  # the earlier checkpoint still serves
            self._records.put(entries, ARROW)
            self._saved_steps += len(steps)

    def erase(self) -> None:
        self._records.delete(self._steps_collection)
        self._records.delete(self._checkpoint_collection)
