import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shardfit.errors import InvalidInputError
from shardfit.learners.trees.statistics import NodeStats
from shardfit.messages.codec import ARROW, JSON, PACKED, decode, encode, encode_pieces
from shardfit.messages.common import Health
from shardfit.messages.rows import NumberColumn, SampleBatch, TextColumn

each_encoding = pytest.mark.parametrize("media_type", [JSON, ARROW, PACKED])


def batch_of(values, name="x", levels=("a",)):
    text = TextColumn(codes=np.full(len(values), -1, np.int32), levels=list(levels))
    columns = {name: NumberColumn(values=values), name + "!": text}
    return SampleBatch(count=len(values), columns=columns, row_ids=np.arange(len(values)) + 2**60)


@each_encoding
@given(arrays(st.sampled_from([np.float32, np.float64]), st.integers(0, 20)), st.text(), st.lists(st.text()))
def test_a_batch_comes_back_with_every_value(media_type, values, name, levels):
    sent = batch_of(values, name, levels)
    back = decode(SampleBatch, bytes(encode(sent, media_type)), media_type)
    np.testing.assert_array_equal(back.columns[name].values.astype(float), values.astype(float))
    assert back.columns[name + "!"].levels == levels
    assert back.row_ids.tolist() == sent.row_ids.tolist()


@each_encoding
def test_a_message_without_arrays(media_type):
    health = Health(service="é" * 5000, release="1")
    assert decode(Health, bytes(encode(health, media_type)), media_type) == health


def test_json_is_plain_json():
    fields = json.loads(bytes(encode(batch_of(np.array([1.5, np.nan, -np.inf])))), parse_constant=pytest.fail)
    assert fields["columns"]["x"]["values"] == [1.5, None, "-Infinity"]


def test_a_message_can_hold_one_array_twice():
    column = NumberColumn(values=np.arange(10_000.0))
    batch = SampleBatch(count=10_000, columns={"a": column, "b": column}, row_ids=np.arange(10_000))
    assert decode(SampleBatch, encode(batch, ARROW), ARROW).columns["b"].values.tolist() == column.values.tolist()


def test_arrow_is_plain_arrow_and_is_not_copied():
    body = bytes(encode(batch_of(np.array([1.5, 2.5])), ARROW))
    assert pa.ipc.open_stream(body).read_all()["0"].to_pylist() == [[1.5, 2.5]]
    assert np.shares_memory(decode(SampleBatch, body, ARROW).columns["x"].values, np.frombuffer(body, np.uint8))


@pytest.mark.parametrize("rows", [1, 1023, 5001])
def test_packed_arrays_are_aligned_and_large_ones_are_never_copied(rows):
    sent = batch_of(np.arange(rows, dtype=np.float32))
    pieces = encode_pieces(sent, PACKED)
    shared = [np.shares_memory(np.frombuffer(piece, np.uint8), sent.columns["x"].values) for piece in pieces]
    assert any(shared) == (rows > 1024)
    body = b"".join(pieces)
    back = decode(SampleBatch, body, PACKED)
    assert back.row_ids.tolist() == sent.row_ids.tolist()
    assert np.shares_memory(back.row_ids, np.frombuffer(body, np.uint8))


@pytest.mark.parametrize(
    "layout", [[["<f8", -1]], [["<f8", 3]], [["<f8", 1]], [["|O", 2]], [["<f8", 2.0]], [["<f8", 2**63]], [[[], 2]], 7]
)
def test_a_packed_layout_must_describe_the_body(layout):
    def body_of(layout):
        header = json.dumps([layout, {"values": {"buffer": 0, "shape": [2]}}]).encode().ljust(96)
        return len(header).to_bytes(8, "little") + header + bytes(16)

    assert decode(NumberColumn, body_of([["<f8", 2]]), PACKED).values.tolist() == [0, 0]
    with pytest.raises(InvalidInputError, match="not a shardfit message in packed form"):
        decode(NumberColumn, body_of(layout), PACKED)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"nodes": [0, 1]}, "wrong shape"),
        ({"nodes": [0.5]}, "whole numbers"),
        ({"nodes": [2**40]}, "int32"),
        ({"nodes": "0"}, "expected an array"),
        ({"nodes": {"buffer": 0, "shape": [1]}}, "expected an array"),
        ({"sums": [1, 2]}, "2-dimensional"),
        ({"sums": [[1, 2], [3]]}, "rectangular"),
        ({"spans": [[0, 3]]}, "do not cover"),
        ({"bins": [5, 5]}, "do not ascend"),
    ],
)
def test_arrays_are_checked_before_a_kernel_sees_them(change, complaint):
    fields = {"trees": [0], "nodes": [0], "rows": [2], "spans": [[0, 2]], "bins": [1, 5], "sums": [[1, 2], [3, 4]]}
    fields |= {"totals": [[4, 6]]}
    decode(NodeStats, json.dumps(fields).encode())
    with pytest.raises(InvalidInputError, match=complaint):
        decode(NodeStats, json.dumps(fields | change).encode())


def test_a_code_must_name_a_level():
    with pytest.raises(InvalidInputError, match="names no level"):
        decode(TextColumn, b'{"codes": [1], "levels": ["a"]}')


@each_encoding
def test_a_body_cut_short_is_refused(media_type):
    body = bytes(encode(batch_of(np.arange(50.0)), media_type))
    for length in range(0, len(body) - 8, 7):  # Arrow's last 8 bytes only mark the end
        with pytest.raises(InvalidInputError):
            decode(SampleBatch, body[:length], media_type)
