"""Keep several numbered batches of examples in flight to a stream, and return their answers in order."""

import secrets
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from shardfit.errors import InvalidInputError
from shardfit.messages.streams import Answers, Form

IN_FLIGHT = 4
BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class OutgoingBatch:
    """The body of one call. With `sender` and `sequence`, the stream learns batches in order, and each only once."""

    form: Form
    content: bytes
    sender: str
    sequence: int
    is_wanted: Callable[[], bool]  # whether its window is still open
    is_next: Callable[[], bool]  # whether every earlier one has been answered


@dataclass(frozen=True)
class ExampleBlock:
    """Consecutive lines or rows, encoded. In JSON they are objects with commas between them."""

    form: Form
    content: bytes
    count: int
    source: str  # with `first`, what errors call them: "rows.vw, line" and 17
    first: int


class Window:
    """A sliding window of at most `size` unanswered examples. `put` adds to it, and `take` removes answers from it.

    Each idle posting thread sends whatever is waiting, up to `batch` examples. So batches are as small as a slow
    source needs, and grow under load.
    """

    def __init__(self, size: int, batch: int, post: Callable[[OutgoingBatch], Answers]) -> None:
        self.size = size
        self.batch = batch
        self._post = post
        self._sender = secrets.token_hex(12)
        self._changed = threading.Condition()
        self._waiting: deque[ExampleBlock] = deque()
        self._sent: deque[tuple[list[ExampleBlock], Future[Answers]]] = deque()
        self._sequence = 0  # of the next batch
        self._unanswered = 0  # examples
        self._posting = 0  # busy threads
        self._has_ended = False
        self._is_closed = False
        self._fault: Exception | None = None
        for _ in range(IN_FLIGHT):
            threading.Thread(target=self._keep_posting, name="sender", daemon=True).start()

    @property
    def is_full(self) -> bool:
        return self._unanswered >= self.size

    @property
    def has_answers(self) -> bool:
        """Whether `take` would return or raise at once."""
        return self._fault is not None or bool(self._sent and self._sent[0][1].done())

    def put(self, block: ExampleBlock) -> bool:
        """Add examples, after waiting for the room that `take` makes. Return False if the window takes no more."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._is_closed or self._unanswered + min(block.count, self.size) <= self.size
            )
            if self._has_ended or self._is_closed:
                return False
            self._waiting.append(block)
            self._unanswered += block.count
            if self._posting < IN_FLIGHT and len(self._waiting) == 1:
                self._changed.notify_all()
            return True

    def abandon(self) -> None:
        """Drop the examples that wait, and take no more. Batches in flight are still answered."""
        with self._changed:
            self._waiting.clear()
            self.end()

    def end(self) -> None:
        """Take no more examples. Those that wait are still sent."""
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def take(self) -> Answers | None:
        """Wait for the next batch's answers and return them, or None after the last batch.

        If a line is faulty, the answers before it are returned, and the next call raises its error.
        """
        if self._fault:
            raise self._fault
        with self._changed:
            self._changed.wait_for(lambda: self._sent or (self._has_ended and not self._waiting))
            if not self._sent:
                return None
            blocks, answering = self._sent[0]
        answers = answering.result()
        with self._changed:
            self._sent.popleft()
            self._unanswered -= sum(block.count for block in blocks)
            self._changed.notify_all()
        if refusal := answers.refusal:
            self._fault = InvalidInputError(f"{_locate_line(blocks, refusal.line)}: {refusal.cause}")
        return answers

    def close(self) -> None:
        """Stop the posting threads, without waiting for answers."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _keep_posting(self) -> None:
        while True:
            with self._changed:
                # The stream keeps the answers of only so many batches, for retries.
                self._changed.wait_for(lambda: self._is_closed or (self._waiting and len(self._sent) < 2 * IN_FLIGHT))
                if self._is_closed:
                    return
                blocks = self._gather()
                sequence = self._sequence
                self._sequence += 1
                self._posting += 1
                earlier = [future for _, future in self._sent]
                answering = Future[Answers]()
                self._sent.append((blocks, answering))
                self._changed.notify_all()
            is_next = partial(_are_done, earlier)
            batch = OutgoingBatch(blocks[0].form, _join(blocks), self._sender, sequence, self._is_open, is_next)
            try:
                answering.set_result(self._post(batch))
            except Exception as error:
                answering.set_exception(error)
            with self._changed:
                self._posting -= 1

    def _is_open(self) -> bool:
        return not self._is_closed

    def _gather(self) -> list[ExampleBlock]:
        """Remove one batch of blocks from those that wait. Arrow blocks cannot be joined, so each goes alone."""
        blocks = [self._waiting.popleft()]
        count = blocks[0].count
        size = len(blocks[0].content)
        while self._waiting and self._waiting[0].form == blocks[0].form != "arrow":
            count += self._waiting[0].count
            size += len(self._waiting[0].content)
            if count > self.batch or size > BATCH_BYTES:
                break
            blocks.append(self._waiting.popleft())
        return blocks


def _join(blocks: list[ExampleBlock]) -> bytes:
    contents = [block.content for block in blocks]
    return b'{"rows":[%b]}' % b",".join(contents) if blocks[0].form == "json" else b"".join(contents)


def _are_done(futures: list[Future[Answers]]) -> bool:
    return all(future.done() for future in futures)


def _locate_line(blocks: list[ExampleBlock], line: int) -> str:
    """Return where a batch's line, counted from 1, is in its source, such as "rows.vw, line 17"."""
    for block in blocks:
        if line <= block.count:
            break
        line -= block.count
    return f"{block.source} {block.first + line - 1}"
