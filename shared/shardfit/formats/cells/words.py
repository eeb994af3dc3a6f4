"""Splitting free text into words, in any script."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array

UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
MOST_CHARACTERS = 5000  # of one text; the rest is not read

_OWN_WORD = rf"([^\pL\pM\pN]|{UNSPACED_LETTER})"


class Words(NamedTuple):
    """The words of some texts, in order. Word i is `spellings[codes[i]]`, and belongs to the text `texts[i]`."""

    texts: Array  # int64[words]
    codes: Array  # int64[words]
    spellings: pa.Array


def split_words(texts: Sequence[str]) -> Words:
    """Return the texts' words, in lower case and in Unicode's form NFKC.

    A word is a run of letters and digits. Any other sign is a word by itself, as is each letter of a script that is
    written without spaces.
    """
    cells = pc.utf8_slice_codeunits(pa.array(texts, pa.large_string()), 0, MOST_CHARACTERS)
    cells = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
    lists = pc.utf8_split_whitespace(pc.replace_substring_regex(cells, _OWN_WORD, r" \1 "))
    is_word = pc.not_equal(lists.values, "")  # an empty one stands for spaces at either end
    owners = np.asarray(pc.list_parent_indices(lists).filter(is_word), np.int64)
    words = lists.values.filter(is_word).dictionary_encode()
    return Words(owners, np.asarray(words.indices, np.int64), words.dictionary)
