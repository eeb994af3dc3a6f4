"""Parses Vowpal Wabbit text: `[label [weight [base]]] [tag]|namespace[:scale] name[:value]...`.

Where Vowpal Wabbit warns and drops the rest of a line, or reads a word as the number 0, this refuses the line.
Importing it loads numba.
"""

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.compute.jit import copy_bytes, inlined, lean_kernel, signed, store_word, unsigned, word_at
from shardfit.formats.chunks import Chunk
from shardfit.formats.io.byte_ranges import TextPart
from shardfit.formats.readers.tokens import (
    BAR,
    COLON,
    MINUS,
    PLUS,
    POINT,
    SPACE,
    TAB,
    ZERO,
    Tokens,
    byte_at,
    ends_line,
    few_digits,
    is_digit,
    narrowed,
    narrowed_entries,
    put_span,
    short_number,
    skip_blanks,
    token_end,
)
from shardfit.formats.readers.vw_hash import hash_name, murmur3
from shardfit.messages.rows import NumberColumn
from shardfit.messages.sparse import BASE, FEATURES, TAG, HashNames, SparseColumn

_APOSTROPHE, _CARET = b"'^"
_LOW_32_BITS = 0xFFFFFFFF
_RECENT_HASHES = 1 << 17
_NAME_FIELDS = 5  # an entry, the span of its namespace, and that of its name
_INFINITY, _NAN = tuple(b"infinity"), tuple(b"nan")
_HEAD_NUMBERS = {"label": np.nan, "weight": 1.0, BASE: 0.0}  # with their defaults
_TAG_SLOT = len(_HEAD_NUMBERS)
_NO_FAULT, _LONG_HEAD, _NO_VALUE, _NO_NAMESPACE = range(4)
_FAULT_TEXTS = {
    _LONG_HEAD: "follows a label, a weight and a base: a tag begins with ' or touches the |",
    _NO_VALUE: "has nothing after its colon",
    _NO_NAMESPACE: "scales a namespace that has no name",
}


def parse_vw(part: TextPart, named: bool = True) -> Chunk:
    """Return a part's rows, with the columns `label`, `weight`, `base`, `tag` and the hashed `features`.

    With `named`, the features also carry the names that their hashes stand for.
    """
    tokens = Tokens(part)
    heads = tokens.empty_per_line(_TAG_SLOT + 1, 2)
    offsets = tokens.empty_per_line(dtype=np.int64)
    indices = tokens.empty_per_token(dtype=np.uint32)
    namespaces = tokens.empty_per_token(dtype=np.uint8)
    values = tokens.empty_per_token(dtype=np.float64)
    hard_values = tokens.empty_per_token(3)
    scaled_by = tokens.empty_per_token()
    scales = tokens.empty_per_token(2)
    names = tokens.empty_per_token(_NAME_FIELDS)
    # Each slot starts with a hash that does not belong in it, so that no name is taken for one already listed.
    recent = ~np.arange(min(_RECENT_HASHES, 1 << len(indices).bit_length()) if named else 0, dtype=np.uint32)
    rows, hard_count, scale_count, name_count, fault, position = _scan(
        tokens.text, heads, offsets, indices, namespaces, values, hard_values, scaled_by, scales, recent, names
    )
    if fault:
        raise tokens.fault(position, _FAULT_TEXTS[fault])

    chunk = Chunk.begin(rows, [*_HEAD_NUMBERS, TAG, FEATURES])
    for slot, (name, default) in enumerate(_HEAD_NUMBERS.items()):
        chunk.put(name, NumberColumn(values=narrowed(tokens.numbers(heads[:rows, slot], default, name))), "numeric")
    chunk.put(TAG, tokens.words(heads[:rows, _TAG_SLOT]), "text")
    entries = offsets[rows]
    numbers = _finish_values(
        tokens, values[:entries], hard_values[:hard_count], scales[:scale_count], scaled_by[:entries]
    )
    features = SparseColumn(
        offsets=offsets[: rows + 1],
        indices=indices[:entries],
        values=narrowed_entries(numbers),
        namespaces=namespaces[:entries],
        names=[_spell_names(tokens.text, names[:name_count], indices)] if named else [],
    )
    chunk.put(FEATURES, features.only(features.values != 0), "hashed")
    return chunk


def _finish_values(tokens: Tokens, values: Array, hard_values: Array, scales: Array, scaled_by: Array) -> Array:
    """Parse the values that `_scan` left, and apply the namespaces' scales. Return float32[entries], with NaN as 0."""
    if len(hard_values):
        values[hard_values[:, 2]] = tokens.numbers(hard_values[:, :2], 1.0, "value")
    if len(scales):
        factors = np.append(tokens.numbers(scales, 1.0, "scale"), 1.0)  # the last is for position -1: no scale
        with np.errstate(all="ignore"):
            values *= factors[scaled_by]
    if len(hard_values) or len(scales):
        values[np.isnan(values)] = 0
    with np.errstate(over="ignore"):
        return values.astype(np.float32)  # as in Vowpal Wabbit


def _spell_names(text: Array, names: Array, indices: Array) -> HashNames:
    """Return the names of the listed features as Vowpal Wabbit shows them: namespace^name."""
    hashes = np.empty(len(names), np.uint32)
    offsets = np.empty(len(names) + 1, np.int64)
    _measure_names(names, indices, hashes, offsets)
    spelled = np.empty(offsets[-1] + 8, np.uint8)
    _join_names(text, names, offsets, spelled)
    return HashNames(hashes=hashes, offsets=offsets, text=spelled[:-8])


@lean_kernel
def _measure_names(names: Array, indices: Array, hashes: Array, offsets: Array) -> None:
    """Fill the outputs `hashes` and `offsets`. A feature with no namespace has no caret."""
    offsets[0] = size = 0
    for name in range(len(names)):
        space = names[name, 2] - names[name, 1]
        size += space + (space > 0) + names[name, 4] - names[name, 3]
        hashes[name] = indices[unsigned(names[name, 0])]
        offsets[name + 1] = size


@lean_kernel
def _join_names(text: Array, names: Array, offsets: Array, out: Array) -> None:
    """Write each namespace^name to `out`, which has 8 bytes to spare."""
    for name in range(len(names)):
        space = names[name, 2] - names[name, 1]
        own = names[name, 4] - names[name, 3]
        _append(out, offsets[name], text, signed(names[name, 1]), signed(space))
        out[unsigned(offsets[name] + space)] = _CARET
        _append(out, offsets[name + 1] - own, text, signed(names[name, 3]), signed(own))


@inlined
def _append(out: Array, to: int, text: Array, start: int, count: int) -> None:
    """Copy bytes to the end of what `out` holds so far. Up to 8 bytes after them may be overwritten."""
    if count <= 8 and start + 8 <= text.size:
        store_word(out, to, word_at(text, start))
    else:
        copy_bytes(out, to, text, start, count)


@inlined
def _is_prefix_of(text: Array, start: int, stop: int, word: tuple[int, ...]) -> bool:
    """Return whether the span is the beginning of `word`, in upper or lower case."""
    at = start
    while at < stop and at - start < len(word) and byte_at(text, at) | 32 == word[at - start]:
        at += 1
    return at == stop


@inlined
def _is_meant_as_number(text: Array, at: int, stop: int) -> bool:
    """Return whether a value begins as a number does, or is nan, inf or infinity. Any other is a category."""
    at += (byte_at(text, at) == PLUS) | (byte_at(text, at) == MINUS)
    if is_digit(byte_at(text, at + (byte_at(text, at) == POINT))):
        return True
    if stop - at == len(_NAN):
        return _is_prefix_of(text, at, stop, _NAN) or _is_prefix_of(text, at, stop, _INFINITY)
    return stop - at == len(_INFINITY) and _is_prefix_of(text, at, stop, _INFINITY)


@lean_kernel
def _scan_head(text: Array, at: int, head: Array) -> tuple[int, int]:
    """Write the spans of a line's label, weight, base and tag to `head`, int32[4, 2].

    Return a position and a fault's code. The position is where the head ends, or where the fault is.
    """
    end = after_tab = at
    while byte_at(text, end) != BAR and not ends_line(byte_at(text, end)):
        end += 1
        if after_tab == at and byte_at(text, end - 1) == TAB:  # what comes before a first tab is not read
            after_tab = end
    for slot in range(_TAG_SLOT + 1):
        put_span(head, slot, 0, 0)
    at = skip_blanks(text, after_tab)
    numbers = 0
    while at < end:
        stop = token_end(text, at, BAR, BAR)
        following = skip_blanks(text, stop)
        quoted = byte_at(text, at) == _APOSTROPHE
        if following == end and (quoted or stop == end):
            put_span(head, _TAG_SLOT, at + quoted, stop)
        elif numbers == _TAG_SLOT:
            return at, _LONG_HEAD
        else:
            put_span(head, numbers, at, stop)
            numbers += 1
        at = following
    return end, _NO_FAULT


@lean_kernel
def _scan(
    text: Array,
    heads: Array,  # out: int32[rows, 4, 2], the spans of label, weight, base and tag
    offsets: Array,  # out: int64[rows + 1], where each row's entries begin
    indices: Array,  # out: uint32[entries], hashes
    namespaces: Array,  # out: uint8[entries], the first byte of each entry's namespace
    values: Array,  # out: float64[entries]
    hard_values: Array,  # out: int32[count, 3], the span of each value that needs a full parser, and its entry
    scaled_by: Array,  # out: int32[entries], a position in `scales`, or -1
    scales: Array,  # out: spans, int32[count, 2]
    recent: Array,  # scratch: the latest hash by its low bits, so that few names are listed twice. Empty lists none.
    names: Array,  # out: int32[count, _NAME_FIELDS]
) -> tuple[int, int, int, int, int, int]:
    """Find the tokens of every row, and hash the features' names.

    Return the numbers of rows, hard values, scales and names, and then a fault's code and position in `text`.
    """
    at = rows = entries = hard_count = scale_count = name_count = offsets[0] = 0
    while at < text.size:
        if ends_line(byte_at(text, skip_blanks(text, at))):
            at = skip_blanks(text, at) + 1
            continue
        at, fault = _scan_head(text, at, heads[rows])
        if fault:
            return rows, 0, 0, 0, fault, at
        while byte_at(text, at) == BAR:
            bar = at
            stop = token_end(text, bar + 1, COLON, BAR)
            seed = hash_name(text, bar + 1, stop, 0)
            namespace = byte_at(text, bar + 1) if stop > bar + 1 else SPACE
            at = namespace_end = stop
            scale = -1
            nameless = 0  # features such as `:3` are numbered within their namespace
            if byte_at(text, stop) == COLON:
                at = token_end(text, stop, BAR, BAR)
                if stop == bar + 1 or at == stop + 1:
                    return rows, 0, 0, 0, _NO_NAMESPACE if stop == bar + 1 else _NO_VALUE, bar
                put_span(scales, scale_count, stop + 1, at)
                scale = scale_count
                scale_count += 1

            at = skip_blanks(text, at)
            while byte_at(text, at) != BAR and not ends_line(byte_at(text, at)):
                name = at
                value = 1.0
                slot = unsigned(entries)
                index, at = few_digits(text, at)
                while is_digit(byte_at(text, at)):  # the commonest names are read in one pass
                    index = (10 * index + byte_at(text, at) - ZERO) & _LOW_32_BITS
                    at += 1
                stop = token_end(text, at, COLON, BAR)
                scaled_by[slot] = scale
                index = (index + seed) & _LOW_32_BITS if stop == at else murmur3(text, name, stop, seed)
                at = stop
                if byte_at(text, stop) == COLON:
                    start = skip_blanks(text, stop + 1)
                    value, end = short_number(text, start)
                    at = token_end(text, end, BAR, BAR)
                    if at == start:
                        return rows, 0, 0, 0, _NO_VALUE, name
                    if (at > end or np.isnan(value)) and _is_meant_as_number(text, start, at):
                        put_span(hard_values, hard_count, start, at)
                        hard_values[hard_count, 2] = entries
                        hard_count += 1
                    elif at > end or np.isnan(value):  # a category, which a bar does not end
                        at = stop = token_end(text, start, SPACE, SPACE)
                        index = hash_name(text, start, at, index)
                        value = 1.0
                        scaled_by[slot] = -1
                if name == stop:
                    index = (seed + nameless) & _LOW_32_BITS
                    nameless += 1
                indices[slot] = index
                namespaces[slot] = namespace
                values[slot] = value
                if recent.size:  # a known name is written too, and then overwritten: a branch would be mispredicted
                    listed = unsigned(name_count)
                    names[listed, 0] = entries
                    names[listed, 1], names[listed, 2] = bar + 1, namespace_end
                    names[listed, 3], names[listed, 4] = name, stop
                    name_count += recent[unsigned(index & (recent.size - 1))] != index
                    recent[unsigned(index & (recent.size - 1))] = index
                entries += 1
                at = skip_blanks(text, at)
        rows += 1
        offsets[rows] = entries
        at += 1
    return rows, hard_count, scale_count, name_count, _NO_FAULT, 0
