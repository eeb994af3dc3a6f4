"""Exchange examples for answers: one thread reads and fills the window, and the main thread takes the answers."""

import io
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardfit.client.streams.window import ExampleBlock, Window
from shardfit.messages.streams import Answers


def exchange(
    window: Window, blocks: Iterator[ExampleBlock], out: io.FileIO | None, on_answers: Callable[[Answers], None]
) -> None:
    """Send every block, write the predictions to `out`, and give each batch's answers to `on_answers`.

    If writing fails, the batches in flight are still counted before the error is raised.
    """
    failure = None
    for answers in _send_all(window, blocks):
        if out and not failure:
            try:
                _write_all(out, answers.as_lines().encode())
            except OSError as error:
                failure = error
                window.abandon()
        on_answers(answers)
    if failure:
        raise failure


def _write_all(out: io.FileIO, content: bytes) -> None:
    while content:
        written = out.write(content)
        content = content[written:]


def _send_all(window: Window, blocks: Iterator[ExampleBlock]) -> Iterator[Answers]:
    """Yield each batch's answers. An error in reading is raised after the answers to all that came before it."""
    failures: list[Exception] = []

    def fill() -> None:
        try:
            for block in blocks:
                if not window.put(block):
                    break
        except Exception as error:
            failures.append(error)
        window.end()

    threading.Thread(target=fill, name="reader", daemon=True).start()
    yield from iter(window.take, None)
    if failures:
        raise failures[0]


@contextmanager
def draining_on_signal(window: Window) -> Iterator[list[int]]:
    """At a first SIGINT or SIGTERM, stop sending but await the batches in flight, so that what was learned is known.

    A second signal exits at once. Yield a list to which the first signal's number is added.
    """
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        if received:
            sys.exit(128 + number)
        received.append(number)
        threading.Thread(target=window.abandon).start()  # this thread may be inside the window's lock

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
