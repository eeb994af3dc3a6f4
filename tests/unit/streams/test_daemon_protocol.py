"""Vowpal Wabbit's daemon protocol, between a client's bytes and a stream's host."""

import random

import pytest

from shardfit.errors import DiskFullError, InvalidInputError
from shardfit.streams.daemon_protocol import MAX_LINE_BYTES, DaemonSession
from tests.unit.learners.linear.oracle import batch_of, open_host, random_lines

START = b"1 | a\n0 | a b:2\n"
# What follows START, and Vowpal Wabbit's answers to it. tests/system/test_real_daemon.py asks the program itself.
AS_VOWPAL_WABBIT = {
    "empty lines": (b"\n\r\n| a\n", b"0.339590\n"),
    "lines of spaces": (b"  \n\t\r\n| a\n", b"0.169795\n0.169795\n0.339590\n"),
    "CRLF and tags": (b"1 't| a\r\n'\xc3\xa9 | a\r\n1 2| a\r\n", b"0.339590 t\n0.600687 \xc3\xa9\n0.600687 2\n"),
    "no last newline": (b"| a", b"0.339590\n"),
    "byte-order marks": (b"\xef\xbb\xbf1 | a\n\xef\xbb\xbf| a\n", b"0.339590\n0.600687\n"),
    "a label alone": (b"1 \n|\n", b"0.169795\n0.355650\n"),
    "saving": (b"save\nsave_a|\n1 'save_b |\nsaved|x |y \nx\tsave\n| a\n", b"0.339590\n"),
    "tags like save": (b"save_c| a\nsav|\n'unsaved |\n", b"0.339590 save_c\n0.169795 sav\n0.169795 unsaved\n"),
    "whole numbers": (b"| a:1e9\n| a:-1e9\n", b"1\n0\n"),
}
FAULTS = {
    b"1 | a:1x b": "the value '1x' is not a number",
    b"x y | a": "the label 'x' is not a number",
    b"1,2,3": "'1,2,3' has no |",
    b"1 | a\r| b": "it has a carriage return inside it",
    b"1 | \xff": "the text is not UTF-8",
    b"1 -1 | a": "weight",
    b"1 | a:1e31": "a feature is 1e+31",
    b"\xef\xbb\xbf\xef\xbb\xbf": "it begins with two byte-order marks",
}


class Client:
    """A session with a host of its own. `batches` are those that the host was given."""

    def __init__(self):
        self.host = open_host(bits=14)
        self.batches = []
        self.failure = None
        self.session = DaemonSession(self._send)

    async def _send(self, lines):
        if self.failure:
            raise self.failure
        self.batches.append(lines)
        return self.host.answer(batch_of(lines, partial=True))

    async def write(self, *pieces):
        return b"".join([reply for piece in pieces async for reply in self.session.answer(piece)])


def cut(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("case", AS_VOWPAL_WABBIT)
async def test_the_answers_are_vowpal_wabbits_however_the_bytes_arrive(case, size):
    sent, expected = AS_VOWPAL_WABBIT[case]
    assert await Client().write(*cut(START + sent, size), b"") == b"0\n0.506931\n" + expected


@pytest.mark.parametrize("line", FAULTS)
async def test_a_faulty_line_gets_an_error_in_its_place_and_is_not_learned(line):
    *before, error, after = (await Client().write(START + b"\nsave\n" + line + b"\n| a\n")).decode().splitlines()
    assert (before, after) == (["0", "0.506931"], "0.339590")
    assert error.startswith("error: line 5: ")
    assert FAULTS[line] in error


@pytest.mark.parametrize("seed", range(3))
async def test_faults_anywhere_change_no_other_answer_and_no_byte_of_the_model(seed):
    draw = random.Random(seed)
    good = [line.encode() for line in random_lines(150, seed)]
    lines = list(good)
    for _ in range(30):
        lines.insert(draw.randrange(len(lines) + 1), draw.choice([*FAULTS, b"", b"save"]))
    clean, faulty = Client(), Client()
    expected = iter((await clean.write(b"\n".join(good), b"")).splitlines())
    answers = (await faulty.write(*cut(b"\n".join(lines), 10 ** (2 + seed)), b"")).splitlines()
    answered = [(number, line) for number, line in enumerate(lines, 1) if line not in (b"", b"save")]
    for (number, line), answer in zip(answered, answers, strict=True):
        assert answer.startswith(b"error: line %d: " % number) if line in FAULTS else answer == next(expected)
    assert faulty.host.model().to_bytes() == clean.host.model().to_bytes()


async def test_lines_that_arrive_together_go_in_batches_and_faults_do_not_multiply_them():
    client = Client()
    await client.write(b"1 | a\n" * 5000)
    assert [batch.count(b"|") for batch in client.batches] == [4096, 904]
    client.batches.clear()
    await client.write(b"1 | a:\n" * 100)
    assert sum(batch.count(b"|") for batch in client.batches) < 300


async def test_a_long_line_is_refused_without_being_kept():
    client = Client()
    assert await client.write(START + b"1 | ", *[b"a " * (1 << 18)] * 10) == b"0\n0.506931\n"
    assert len(client.session._text) <= MAX_LINE_BYTES + 1
    longest = b"| a".ljust(MAX_LINE_BYTES)
    assert await client.write(b"\n" + longest, b"\n") == b"error: line 3: it is over 1 MiB long\n0.339590\n"


async def test_each_line_of_a_batch_that_fails_gets_the_error():
    client = Client()
    client.failure = DiskFullError()
    assert await client.write(b"1 | a\n\n1 | b\n") == b"error: line 1: %b\nerror: line 3: %b\n" % (
        (b"the server's disk is full",) * 2
    )
    client.failure = None
    assert await client.write(START) == b"0\n0.506931\n"


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("opening", "name"), [(b"\0", "binary protocol"), (b"POST / HTTP/1.1\r\n\r\n", "HTTP"), (b"\x16\x03\x01\n", "TLS")]
)
async def test_nothing_is_learned_from_another_protocol(opening, name, size):
    client = Client()
    with pytest.raises(InvalidInputError, match=name):
        await client.write(*cut(opening + START, size))
    assert client.batches == []
