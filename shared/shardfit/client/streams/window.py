"""Examples on their way to a stream: several numbered batches in flight, and their answers in order."""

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
    """One batch."""

    form: Form
    content: bytes
    sender: str
    sequence: int
    is_wanted: Callable[[], bool]
    is_next: Callable[[], bool]  # whether every earlier one has been answered


@dataclass(frozen=True)
class ExampleBlock:
    """Consecutive lines or rows. In JSON they are objects with commas between them."""

    form: Form
    content: bytes
    count: int
    source: str  # with `first`, what messages call them: "rows.vw, line" and 17
    first: int


class Window:
    """A free poster takes whatever waits, so batches are as small as a slow source needs, and grow under load."""

    def __init__(self, size: int, batch: int, post: Callable[[OutgoingBatch], Answers]) -> None:
        self.size, self.batch = size, batch
        self._post, self._sender = post, secrets.token_hex(12)
        self._changed = threading.Condition()
        self._waiting: deque[ExampleBlock] = deque()
        self._sent: deque[tuple[list[ExampleBlock], Future[Answers]]] = deque()
        self._sequence = self._unanswered = self._posting = 0
        self._has_ended = self._is_closed = False
        self._fault: Exception | None = None
        for _ in range(IN_FLIGHT):
            threading.Thread(target=self._keep_posting, name="sender", daemon=True).start()

    @property
    def is_full(self) -> bool:
        return self._unanswered >= self.size

    @property
    def has_answers(self) -> bool:
        return self._fault is not None or bool(self._sent and self._sent[0][1].done())

    def put(self, block: ExampleBlock) -> bool:
        """Waits for room, which `take` makes. False once nothing more is wanted."""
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
        """Nothing more will be sent. What is in flight is still answered."""
        with self._changed:
            self._waiting.clear()
            self.end()

    def end(self) -> None:
        """Nothing more will be put."""
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def take(self) -> Answers | None:
        """The next batch's, or None after the last. A faulty line is raised after the answers before it."""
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
            self._fault = InvalidInputError(f"{_place(blocks, refusal.line)}: {refusal.cause}")
        return answers

    def close(self) -> None:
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
                blocks, sequence, answering = self._gather(), self._sequence, Future[Answers]()
                self._sequence, self._posting = sequence + 1, self._posting + 1
                earlier = [future for _, future in self._sent]
                self._sent.append((blocks, answering))
                self._changed.notify_all()
            form, contents = blocks[0].form, [block.content for block in blocks]
            content = b'{"rows":[%b]}' % b",".join(contents) if form == "json" else b"".join(contents)
            try:
                answering.set_result(
                    self._post(
                        OutgoingBatch(form, content, self._sender, sequence, self._is_open, partial(_are_done, earlier))
                    )
                )
            except Exception as error:
                answering.set_exception(error)
            with self._changed:
                self._posting -= 1

    def _is_open(self) -> bool:
        return not self._is_closed

    def _gather(self) -> list[ExampleBlock]:
        blocks = [self._waiting.popleft()]
        count, size = blocks[0].count, len(blocks[0].content)
        while self._waiting and self._waiting[0].form == blocks[0].form != "arrow":
            count, size = count + self._waiting[0].count, size + len(self._waiting[0].content)
            if count > self.batch or size > BATCH_BYTES:
                break
            blocks.append(self._waiting.popleft())
        return blocks


def _are_done(futures: list[Future[Answers]]) -> bool:
    return all(future.done() for future in futures)


def _place(blocks: list[ExampleBlock], line: int) -> str:
    for block in blocks:
        if line <= block.count:
            break
        line -= block.count
    return f"{block.source} {block.first + line - 1}"
