"""The terms of free text: its words, and pairs of neighbouring words. They are chosen without a look at the label."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array, offsets_of, ranges
from shardfit.formats.cells.words import split_words
from shardfit.messages.rows import TextColumn

MOST_TERMS = 2000  # of one column

_LEAST_TEXTS = 3  # that hold a term, for it to be chosen
_CHOOSING_CHARACTERS = 10_000_000  # about as many as the choice reads
_TEXTS_AT_ONCE = 2000


class _Terms(NamedTuple):
    """The terms of some texts, each once for a text. Entry i is `spellings[codes[i]]`, in the text `texts[i]`."""

    texts: Array  # int64[entries], ascending
    codes: Array  # int64[entries]
    spellings: pa.Array


def choose_terms(sample: TextColumn) -> list[str]:
    """Return the terms that the most texts hold, sorted. A text that is repeated counts once."""
    texts = sample.present_levels()
    terms = _list_terms(texts[:: 1 + sum(map(len, texts)) // _CHOOSING_CHARACTERS])
    counts = np.bincount(terms.codes, minlength=len(terms.spellings))
    common = np.flatnonzero(counts >= _LEAST_TEXTS)
    ranked = sorted(zip((-counts[common]).tolist(), terms.spellings.take(common).to_pylist(), strict=True))
    return sorted(term for _, term in ranked[:MOST_TERMS])


def find_terms(text: TextColumn, terms: list[str]) -> tuple[Array, Array]:
    """Return two int64[entries]: each row that holds one of the terms, and that term's position among them."""
    present, level_of_row = np.unique(text.codes, return_inverse=True)
    levels = [text.levels[code] if code >= 0 else "" for code in present.tolist()]
    wanted = pa.array(terms, pa.large_string())
    sizes, found = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for first in range(0, len(levels), _TEXTS_AT_ONCE):
        some = levels[first : first + _TEXTS_AT_ONCE]
        listed = _list_terms(some)
        positions = np.asarray(pc.index_in(listed.spellings, wanted).fill_null(-1), np.int64)[listed.codes]
        sizes.append(np.bincount(listed.texts[positions >= 0], minlength=len(some)))
        found.append(positions[positions >= 0])
    offsets = offsets_of(np.concatenate(sizes))
    starts, stops = offsets[level_of_row], offsets[level_of_row + 1]
    return np.repeat(np.arange(len(text)), stops - starts), np.concatenate(found)[ranges(starts, stops)]


def _list_terms(texts: list[str]) -> _Terms:
    words = split_words(texts)
    n_words = max(len(words.spellings), 1)
    firsts = np.flatnonzero(words.texts[1:] == words.texts[:-1])
    pairs, pair_codes = np.unique(words.codes[firsts] * n_words + words.codes[firsts + 1], return_inverse=True)
    halves = [words.spellings.take(half) for half in np.divmod(pairs, n_words)]
    spellings = pa.concat_arrays(
        [words.spellings, pc.binary_join_element_wise(*halves, pa.scalar(" ", pa.large_string()))]
    )
    n_terms = max(len(spellings), 1)
    entries = np.append(words.texts * n_terms + words.codes, words.texts[firsts] * n_terms + n_words + pair_codes)
    return _Terms(*np.divmod(np.unique(entries), n_terms), spellings)
