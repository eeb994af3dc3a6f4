"""Remembers which numbered batches a stream has learned, so that a retry gets the same answers and is not learned."""

from shardfit.errors import ConflictError, LostError, quoted
from shardfit.messages.codec import Message
from shardfit.messages.streams import KEPT_ANSWERS, Answers

MAX_SENDERS = 100_000
_KEPT_EXAMPLES = 500_000
_STOPPED = -1  # in the place of a sender's next number, once one of its batches had a fault


class BatchId(Message):
    """Identifies a batch by its sender's numbering. The checksum tells a retry from another batch with its number."""

    sender: str
    sequence: int
    checksum: int


class Receipt(Message):
    """A batch that was learned, and its answers."""

    ticket: BatchId | None
    """The batch's id, or None if its sender does not number its batches."""
    answers: Answers


class SavedDedupLog(Message):
    """A `DedupLog` as it is stored in a stream's snapshot."""

    examples: int = 0
    loss: float = 0.0
    weight: float = 0.0
    expected: dict[str, int] = {}
    """Each sender's next sequence number. The sender that has been silent longest comes first."""
    receipts: list[Receipt] = []


class DedupLog:
    """A stream's running totals, each sender's next number, and the answers to the latest batches."""

    def __init__(self, saved: SavedDedupLog) -> None:
        self.examples = saved.examples
        self._loss = saved.loss
        self._weight = saved.weight
        self._expected = dict(saved.expected)
        self._receipts = {(one.ticket.sender, one.ticket.sequence): one for one in saved.receipts if one.ticket}
        self._kept_size = sum(_size(receipt) for receipt in self._receipts.values())

    @property
    def average_loss(self) -> float | None:
        return self._loss / self._weight if self._weight else None

    def expected(self, sender: str) -> int:
        """Return the sequence number that a sender's next batch must have."""
        return self._expected.get(sender, 0)

    def is_early(self, batch_id: BatchId) -> bool:
        """Return whether an earlier batch of the same sender has yet to come."""
        return _STOPPED < self.expected(batch_id.sender) < batch_id.sequence

    def earlier_answers(self, batch_id: BatchId) -> Answers | None:
        """Return the answers that this batch was given before, or None if it is new and is to be learned."""
        sender = quoted(batch_id.sender)
        expected = self.expected(batch_id.sender)
        if receipt := self._receipts.get((batch_id.sender, batch_id.sequence)):
            if receipt.ticket != batch_id:
                raise ConflictError(f"sender {sender} has sent another batch with sequence={batch_id.sequence}")
            return receipt.answers
        if expected == _STOPPED:
            raise ConflictError(f"sender {sender} was stopped by a fault in one of its batches: go on under a new name")
        if batch_id.sequence < expected:
            raise LostError(f"batch {batch_id.sequence} of sender {sender} was learned, but its answers are not kept")
        return None

    def add(self, receipt: Receipt) -> None:
        """Count a learned batch, and forget the oldest answers and senders that are past the limits."""
        loss, weight = receipt.answers.totals()
        self.examples += len(receipt.answers.predictions)
        self._loss += loss
        self._weight += weight
        batch_id = receipt.ticket
        if batch_id is None:
            return
        self._expected.pop(batch_id.sender, None)  # so that the sender moves to the end of the order
        self._expected[batch_id.sender] = _STOPPED if receipt.answers.refusal else batch_id.sequence + 1
        if len(self._expected) > MAX_SENDERS:
            del self._expected[next(iter(self._expected))]
        self._receipts[batch_id.sender, batch_id.sequence] = receipt
        self._kept_size += _size(receipt)
        self._forget((batch_id.sender, batch_id.sequence - KEPT_ANSWERS))
        while self._kept_size > _KEPT_EXAMPLES:
            self._forget(next(iter(self._receipts)))

    def save(self) -> SavedDedupLog:
        totals = {"examples": self.examples, "loss": self._loss, "weight": self._weight}
        return SavedDedupLog.model_validate(
            totals | {"expected": self._expected, "receipts": [*self._receipts.values()]}
        )

    def _forget(self, key: tuple[str, int]) -> None:
        if receipt := self._receipts.pop(key, None):
            self._kept_size -= _size(receipt)


def _size(receipt: Receipt) -> int:
    """Return what a receipt counts towards `_KEPT_EXAMPLES`: its examples, and some overhead."""
    return len(receipt.answers.predictions) + 10
