"""Which numbered batches a stream has learned, and their answers, so that a retry is answered and not learned."""

from shardfit.errors import ConflictError, LostError, quoted
from shardfit.messages.codec import Message
from shardfit.messages.streams import KEPT_ANSWERS, Answers

MAX_SENDERS = 100_000
_KEPT_EXAMPLES = 500_000
_STOPPED = -1  # in the place of a sender's next number, once one of its batches had a fault


class BatchId(Message):
    sender: str
    sequence: int
    checksum: int


class Receipt(Message):
    ticket: BatchId | None
    answers: Answers


class SavedDedupLog(Message):
    examples: int = 0
    loss: float = 0.0
    weight: float = 0.0
    expected: dict[str, int] = {}
    """Each sender's next number, with the longest silent first."""
    receipts: list[Receipt] = []


class DedupLog:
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
        return self._expected.get(sender, 0)

    def is_early(self, batch_id: BatchId) -> bool:
        """Whether an earlier batch of its sender is yet to come."""
        return _STOPPED < self.expected(batch_id.sender) < batch_id.sequence

    def earlier_answers(self, batch_id: BatchId) -> Answers | None:
        """None if the batch is to be learned."""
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
    return len(receipt.answers.predictions) + 10
