"""Decides which datasplit parses which of a data set's files, and records what each file held."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import groupby

from shardfit.errors import UnavailableError
from shardfit.messages.codec import Message
from shardfit.messages.datasplits import RowMap, RowRun
from shardfit_datasplit.ingest import Contents, FileChunks, Holdings
from shardfit_datasplit.uploads import SCHEME
from shardfit_service.datasplit_client import UPLOAD_IS_AWAY

_BLOCKS_EACH = 16  # more would share more evenly, and cut a shard into more requests
_TOLERATED_SHARE = 1.1  # times an even one: a little imbalance is better than parsing a file again


class Placement(Message):
    """For each file of a data set, the id of the datasplit that parsed it, and its chunks."""

    owners: list[str]
    files: list[FileChunks]

    def map_rows(self, contents: Contents) -> RowMap:
        """Return the runs of consecutive files that have the same owner."""
        runs = []
        row = 0
        chunk = 0
        holders = [
            (owner, file.location.startswith(SCHEME)) for owner, file in zip(self.owners, contents.files, strict=True)
        ]
        for (owner, is_upload), positions in groupby(range(len(holders)), holders.__getitem__):
            counts = [count for position in positions for count in self.files[position].selected]
            runs.append(RowRun(start=row, stop=row + sum(counts), first_chunk=chunk, owner=owner, is_upload=is_upload))
            row += sum(counts)
            chunk += len(counts)
        digest = hashlib.sha256(ascii([(file.selected, file.checksums) for file in self.files]).encode())
        return RowMap(runs=runs, digest=digest.hexdigest()[:32])


def assign_files(contents: Contents, holdings: Mapping[str, Holdings], may_move: bool) -> dict[str, list[list[int]]]:
    """Return the positions of the files that each datasplit should read, in blocks of one call each.

    An upload stays where it is. So does a cached file, unless `may_move` is set and its datasplit has too many.
    The others go, a block of neighbours at a time, to the datasplit that has the fewest bytes.
    """
    sizes = [file.size for file in contents.files]
    even_share = sum(sizes) / len(holdings)
    # Ties start at another datasplit for each data set, so that data sets of one file are spread too.
    order = sorted(holdings, key=lambda datasplit: hashlib.sha256((contents.keys[0] + datasplit).encode()).digest())
    loads = dict.fromkeys(order, 0)
    assigned: dict[str, list[int]] = {datasplit: [] for datasplit in order}

    def give(datasplit: str, positions: list[int]) -> None:
        assigned[datasplit] += positions
        loads[datasplit] += sum(sizes[position] for position in positions)

    unplaced = []
    for position, file in enumerate(contents.files):
        if file.location.startswith(SCHEME):
            holders = [one for one in order if position in holdings[one].uploads]
            if not holders:
                raise UnavailableError(UPLOAD_IS_AWAY)
        else:
            holders = [one for one in order if position in holdings[one].cached]
            holders = [one for one in holders if not may_move or loads[one] < _TOLERATED_SHARE * even_share]
        if holders:
            give(min(holders, key=loads.__getitem__), [position])
        else:
            unplaced.append(position)
    block_bytes = even_share / _BLOCKS_EACH if len(holdings) > 1 else even_share
    for block in _cut_blocks(unplaced, sizes, block_bytes):
        give(min(order, key=loads.__getitem__), block)
    return {one: _cut_blocks(sorted(positions), sizes, block_bytes) for one, positions in assigned.items()}


def _cut_blocks(positions: list[int], sizes: Sequence[int], block_bytes: float) -> list[list[int]]:
    """Return the positions in blocks of at most `block_bytes`. A larger file is a block by itself."""
    blocks: list[list[int]] = []
    filled = 0
    for position in positions:
        if not blocks or filled + sizes[position] > block_bytes:
            blocks.append([])
            filled = 0
        blocks[-1].append(position)
        filled += sizes[position]
    return blocks
