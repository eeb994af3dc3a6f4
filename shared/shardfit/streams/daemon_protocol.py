"""Vowpal Wabbit's daemon protocol, with no I/O: lines come in, and `prediction [tag]` lines go out in their order.

Clients match answers to lines by counting. So a line gets one answer wherever Vowpal Wabbit gives one, and for a faulty
line that answer is `error: line N: cause`.
"""

import codecs
import re
from collections.abc import AsyncIterator, Awaitable, Callable

from shardfit.errors import InvalidInputError, ShardfitError
from shardfit.messages.streams import Answers

MAX_LINE_BYTES = 1 << 20

_MAX_BATCH_LINES = 4096
_OTHER_PROTOCOLS = {
    "Vowpal Wabbit's binary protocol": re.compile(rb"\x00"),
    # Any web page can make a browser post lines of the page's choice to a port on loopback.
    "HTTP": re.compile(rb"[A-Z]{3,7} /"),
    "TLS": re.compile(rb"\x16"),
}
# A head whose tag begins with "save", and then only namespaces without features.
_SAVE_COMMAND = re.compile(rb"(?:[^|]*[ \t])?(?:save[^ \t|]*|'save[^ \t|]* *)(?:\|[^ \t|]*[ \t]*)*")

SendLines = Callable[[bytes], Awaitable[Answers]]
"""Has a stream answer some lines up to the first faulty one. If it raises, none of them was learned."""


class DaemonSession:
    """What one client has sent and has not been answered yet."""

    def __init__(self, send: SendLines) -> None:
        self._send = send
        self._text = bytearray()
        self._done = 0  # lines before `_text`
        self._batch_lines = _MAX_BATCH_LINES

    async def answer(self, received: bytes) -> AsyncIterator[bytes]:
        """Take the client's next bytes, and yield the answers to the lines that they complete, a batch at a time.

        No bytes mean the end of the input, which also ends a line. Raise InvalidInputError for another protocol.
        """
        received = received or b"\n"
        self._text += received
        if not self._done:
            _check_protocol(self._text)
        if b"\n" not in received:
            del self._text[MAX_LINE_BYTES + 1 :]  # what is left is still too long, and is refused when it ends
            return
        while lines := bytes(self._text).split(b"\n", self._batch_lines)[:-1]:
            reply, taken = await self._answer_batch(lines)
            del self._text[: sum(map(len, lines[:taken])) + taken]
            self._done += taken
            # The lines after a faulty one are sent again, so batches stay short for as long as faults are frequent.
            self._batch_lines = min(2 * (taken if taken < len(lines) else self._batch_lines), _MAX_BATCH_LINES)
            yield reply.encode()

    async def _answer_batch(self, lines: list[bytes]) -> tuple[str, int]:
        """Return the answers up to and including the first faulty line's, and the number of lines that they cover."""
        examples, fault = _read_examples(lines)
        taken = len(examples)
        reply = ""
        if any(examples):
            try:
                answers = await self._send(b"\n".join(examples))
            except ShardfitError as error:
                reply = "".join(self._error(place, str(error)) for place, example in enumerate(examples) if example)
            else:
                reply = answers.as_lines()
                if answers.refusal:
                    taken = answers.refusal.line - 1
                    fault = answers.refusal.cause
        return (reply, taken) if fault is None else (reply + self._error(taken, fault), taken + 1)

    def _error(self, place: int, cause: str) -> str:
        return f"error: line {self._done + place + 1}: {' '.join(cause.splitlines())}\n"


def _check_protocol(opening: bytearray) -> None:
    for name, pattern in _OTHER_PROTOCOLS.items():
        if pattern.match(opening):
            raise InvalidInputError(f"it speaks {name}, and the port takes only lines of text")


def _read_examples(lines: list[bytes]) -> tuple[list[bytes], str | None]:
    """Return the lines as a stream takes them, up to the first that it must not be given, and that one's fault.

    A line that gets no answer is left empty, so that the others keep their places.
    """
    examples: list[bytes] = []
    for line in lines:
        if len(line) > MAX_LINE_BYTES:
            return examples, f"it is over {MAX_LINE_BYTES >> 20} MiB long"
        example = line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\r")
        if b"\r" in example:  # where the stream would begin another line, and Vowpal Wabbit would not
            return examples, "it has a carriage return inside it: end each line with LF or CRLF"
        if example.startswith(codecs.BOM_UTF8):  # which the stream would drop only from the first line of a batch
            return examples, "it begins with two byte-order marks"
        if b"save" in example and _SAVE_COMMAND.fullmatch(example):
            example = b""  # all that is answered is on disk already, and a client must not name files
        elif example and not example.strip(b" \t"):
            example = b"|"  # Vowpal Wabbit answers it as an example without features
        examples.append(example)
    return examples, None
