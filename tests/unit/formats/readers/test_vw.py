import numpy as np
import pytest
import vowpalwabbit
from hypothesis import given, settings
from hypothesis import strategies as st

from shardfit.errors import InvalidInputError
from shardfit.formats.io.byte_ranges import TextPart
from shardfit.formats.readers.vw import parse_vw
from tests.support.data import plain, read_table

BITS = 24
MASK = (1 << BITS) - 1

NAMES = st.text("abcxyzé_-^.0159", min_size=1, max_size=12)
NUMBERS = st.sampled_from(["1", "-1", "+2", "0", "0.5", "-.25", "3e2", "12.5"])  # its own parser misrounds longer ones
FEATURES = st.one_of(
    NAMES,
    st.builds("{}:{}".format, NAMES, NUMBERS),
    st.builds("{}:{}".format, NAMES, st.sampled_from(["red", "blüe", "x1"])),
    NUMBERS.map(":{}".format),
)
NAMESPACES = st.builds(
    lambda head, features: "|" + " ".join([head, *features]),
    st.one_of(st.just(""), NAMES, st.builds("{}:{}".format, NAMES, NUMBERS)),
    st.lists(FEATURES, max_size=4),
)
LINES = st.builds(
    lambda numbers, tag, namespaces: " ".join([*numbers, tag]) + " ".join(namespaces),
    st.lists(NUMBERS, max_size=3),
    st.sampled_from(["", "tag", "7", "'quoted ", "'é"]),
    st.lists(NAMESPACES, min_size=1, max_size=3),
)


@pytest.fixture(scope="module")
def parse_with_vowpal_wabbit():
    workspace = vowpalwabbit.Workspace(quiet=True, noconstant=True, bit_precision=BITS)
    yield workspace.parse
    workspace.finish()


@settings(max_examples=500)
@given(LINES)
def test_a_line_is_what_vowpal_wabbit_reads(parse_with_vowpal_wabbit, line):
    rows = parse_vw(TextPart(0, line.encode())).rows
    ours, features = {name: values[0] for name, values in plain(rows).items()}, rows.columns["features"]
    example = parse_with_vowpal_wabbit(line)
    theirs = [
        (example.namespace(slot), example.feature(slot, entry) & MASK, example.feature_weight(slot, entry))
        for slot in range(example.num_namespaces())
        for entry in range(example.num_features_in(slot))
    ]
    assert sorted(zip(features.namespaces, features.indices & MASK, features.values, strict=True)) == sorted(theirs)
    label = example.get_simplelabel_label()
    assert ours["label"] == (None if label == np.finfo(np.float32).max else label)
    assert (ours["weight"], ours["base"]) == (example.get_simplelabel_weight(), example.get_simplelabel_initial())
    assert (ours["tag"] or "") == example.get_tag()


def test_known_hashes(read):
    row = read("1 | a 5 |f a 5 -5 color:red |7 5 |user é\n", "rows")["features"][0]
    assert [index % 2**18 for index, _ in row] == [92594, 5, 14355, 34880, 150694, 161235, 12, 41261]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("1 tg | a", "the weight 'tg' is not a number"),
        ("1 2 3 4 | a", "a tag begins with"),
        ("1 | a:1x", "the value '1x' is not a number"),
        ("1 |:2 a", "no name"),
        ("1 | a:", "nothing after its colon"),
    ],
)
def test_what_vowpal_wabbit_would_drop_or_read_as_zero_is_refused(read, line, complaint):
    with pytest.raises(InvalidInputError, match=f"line 3: .*{complaint}"):
        read(f"1 | a\r\n\r\n{line}\r\n", "rows.vw")


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("1 | a b\n0 | c\n", "vw"),
        ("1 'first|x a |y b\n| c\n", "vw"),
        ("1|2|3\n4|5|6\n", "csv"),
        ("1 | 2 | 3\n4 | 5 | 6\n", "csv"),
        ("first name|age\nAda L|36\n", "csv"),
        ("12:30,1\n13:45,2\n", "csv"),
        ("1 2:1\n0 1:1\n", "libsvm"),
        ('{"a": 1}\n', "jsonl"),
    ],
)
def test_a_file_with_no_ending_is_recognised_from_its_content(tmp_path, text, format):
    (tmp_path / "rows").write_text(text)
    assert read_table(tmp_path / "rows").schema.readings[0].format == format
