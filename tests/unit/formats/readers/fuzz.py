"""python -m tests.unit.formats.readers.fuzz [COUNT]: damaged text for the parsers. Set NUMBA_BOUNDSCHECK=1."""

import random
import sys
from collections import Counter

import numpy as np

from shardfit.errors import InvalidInputError
from shardfit.formats.io.byte_ranges import TextPart
from shardfit.formats.readers.csv_kernels import split_plain
from shardfit.formats.readers.libsvm import parse_libsvm
from shardfit.formats.readers.tokens import _read_short_numbers
from shardfit.formats.readers.vw import parse_vw


def split_csv(part):
    if split_plain(part, "|", 3, {0: True, 2: False}, ["", "inf"]) is None:
        raise InvalidInputError("it is left to Arrow")


SAMPLES = {
    split_csv: b"1.5|skipped|word\r\n\n12345678901234567890||\n|a|b",
    parse_libsvm: b"1:2 qid:7 3:1e-5 12:-.5 # note\r\n-1 9:inf 2 1:12345678901234567890\n\n 4:1\n",
    parse_vw: "1 2 .5 'tag|a:2 x:1e5 :3 c:red | 12 é:nan\r\nid\t-1 t|b y: 4\n\n| z:Infinity\n".encode(),
}
PIECES = [*(bytes([byte]) for byte in b" \t\r\n:|#'+-.e019\0\xff"), b"qid:", b"inf", b"9" * 25, b"1e", b""]


def damaged(sample, draw):
    if draw.random() < 0.2:  # as many tokens as a text of its length can hold
        return b"".join(draw.choices(PIECES, k=draw.randint(1, 3))) * draw.randint(1, 30)
    text = bytearray(sample)
    for _ in range(draw.randint(1, 4)):
        start = draw.randrange(len(text) + 1)
        text[start : start + draw.choice([0, 1, 1, 5, 100])] = draw.choice(PIECES)
    return bytes(text)


def checks_bounds():
    try:
        _read_short_numbers(np.frombuffer(b"1", np.uint8), np.array([[0, 2]], np.int32), 0.0, np.empty(1))
    except IndexError:
        return True
    return False


def main(count):
    assert checks_bounds(), "bounds checks are off"
    draw = random.Random(0)
    for parse, sample in SAMPLES.items():
        outcomes = Counter()
        for _ in range(count):
            text = damaged(sample, draw)
            try:
                parse(TextPart(0, text))
                outcomes["read"] += 1
            except InvalidInputError:
                outcomes["refused"] += 1
            except Exception as error:
                raise AssertionError(f"{parse.__name__} on {text!r}") from error
        print(parse.__name__, dict(outcomes))
        assert min(outcomes["read"], outcomes["refused"]) > count / 10


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
