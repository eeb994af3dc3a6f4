"""Keeps the held-out predictions of finished jobs, in the state folder."""

from shardfit.errors import NotFoundError
from shardfit.messages.analysis import Curves
from shardfit.messages.codec import ARROW, Message
from shardfit.messages.jobs import TableFormat
from shardfit.messages.models import Task
from shardfit.messages.rows import Rows
from shardfit.scoring.held_out import trace_held_out, write_held_out
from shardfit_service.storage.documents import Records


class _StoredPredictions(Message):
    task: Task
    rows: Rows


class HeldOutPredictions:
    """Every call blocks."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def save(self, job: str, task: Task, rows: Rows) -> None:
        self._records.put([(f"held-out/{job}", "", _StoredPredictions(task=task, rows=rows))], ARROW)

    def write(self, job: str, format: TableFormat) -> bytes:
        """Return a job's predictions as a file."""
        stored = self._load(job)
        return write_held_out(stored.rows, stored.task, format)

    def trace_curves(self, job: str) -> Curves:
        stored = self._load(job)
        return trace_held_out(stored.rows, stored.task)

    def erase(self, job: str) -> None:
        self._records.delete(f"held-out/{job}")

    def _load(self, job: str) -> _StoredPredictions:
        for stored in self._records.all(f"held-out/{job}", _StoredPredictions, ARROW):
            return stored
        raise NotFoundError(f"job {job} has no held-out predictions: it needs held_out_predictions, and must succeed")
