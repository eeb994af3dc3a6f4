"""A job's checkpoint and its steps, on disk. Calls block."""

from contextlib import suppress

from shardfit._version import __version__
from shardfit.errors import InvalidInputError, TooLargeError
from shardfit.messages.codec import ARROW, Message
from shardfit.training.coordinator import JobRecord
from shardfit.training.protocol import Checkpoint, Step
from shardfit_service.storage.documents import Entry, Records

# Raise it when a learner would go on differently from the same checkpoint. Unfinished jobs then begin again.
CHECKPOINT_VERSION = 2

_FORMAT = f"{CHECKPOINT_VERSION}/{__version__}"


class _Stored(Message):
    format: str
    checkpoint: Checkpoint


class _Steps(Message):
    steps: list[Step]


class Checkpoints:
    def __init__(self, job: str, records: Records) -> None:
        self._records = records
        self._latest, self._steps = f"checkpoint/{job}", f"steps/{job}"
        self._saved_steps = 0

    def load(self) -> tuple[Checkpoint, list[Message]] | None:
        with suppress(InvalidInputError):  # it is of another release
            for stored in self._records.all(self._latest, _Stored, ARROW):
                steps = [step for run in self._records.all(self._steps, _Steps, ARROW) for step in run.steps]
                if stored.format == _FORMAT and len(steps) == stored.checkpoint.version + 1:
                    self._saved_steps = len(steps)
                    return stored.checkpoint, steps
        self.erase()
        return None

    def save(self, checkpoint: Checkpoint, record: JobRecord) -> None:
        entries: list[Entry] = [(self._latest, "", _Stored(format=_FORMAT, checkpoint=checkpoint))]
        if steps := record.steps(self._saved_steps, checkpoint.version):
            entries.append((self._steps, str(self._saved_steps), _Steps(steps=steps)))
        with suppress(TooLargeError):  # the earlier checkpoint still serves
            self._records.put(entries, ARROW)
            self._saved_steps += len(steps)

    def erase(self) -> None:
        self._records.delete(self._steps)
        self._records.delete(self._latest)
