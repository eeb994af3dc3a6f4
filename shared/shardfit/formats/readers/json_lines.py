"""JSON Lines: an object a line. A value means what the same text would in a CSV cell.

Arrow parses a part whose keys and types are those at the top of the file. Any other part, or one that has an
error to place, goes through Python's json module.
"""

import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.json

from shardfit.errors import TooLargeError, quoted
from shardfit.formats.cells.arrow_types import kind_of_type
from shardfit.formats.cells.casting import BadValueError
from shardfit.formats.cells.names import match_names, tidy_names
from shardfit.formats.cells.python_values import NumberText, as_cells, mixed_array, spell_cell
from shardfit.formats.chunks import Chunk, ReadSettings
from shardfit.formats.io.byte_ranges import LineError, TextPart, decode_part
from shardfit.formats.schema.column_plan import ColumnPlan
from shardfit.formats.schema.source_plan import SourcePlan, add_column
from shardfit.messages.datasets import MAX_COLUMNS

_MAX_PART_CELLS = 1 << 25
_MAX_NESTING = 32
_LIST = "[…]"


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return an object's pairs as a dict. Refuse a key that occurs twice."""
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"an object has the key {quoted(Counter(key for key, _ in pairs).most_common(1)[0][0])} twice")
    return record


# Numbers keep their spelling.
_decode = json.JSONDecoder(
    parse_float=NumberText, parse_int=NumberText, parse_constant=NumberText, object_pairs_hook=_unrepeated
).decode


@dataclass
class _Objects:
    lines: list[int] = field(default_factory=list)
    cells: dict[str, dict[int, str]] = field(default_factory=dict)  # by key and row

    def column(self, key: str) -> pa.Array:
        return mixed_array([self.cells[key].get(row, "") for row in range(len(self.lines))])

    def lists(self) -> list[str]:
        return [key for key, cells in self.cells.items() if set(cells.values()) - {""} == {_LIST}]


class JsonParser:
    """Parses any part of one file. Its columns' plans are settled from `head`, the top of the file."""

    def __init__(self, settings: ReadSettings, head: TextPart) -> None:
        self._settings = settings
        objects = _read_objects(head, ())
        key_of = _keys_by_name(list(objects.cells), objects.lists())
        self._source = SourcePlan(list(key_of), lambda name: objects.column(key_of[name]), settings)
        self._plans = {key_of[plan.source]: plan for plan in self._source.columns}
        self._schema = None
        with suppress(pa.ArrowInvalid):
            self._schema = pa.schema(_as_written(pa.struct(_read_table(head).schema)))

    def __call__(self, part: TextPart) -> Chunk:
        if self._schema:
            with suppress(pa.ArrowInvalid, BadValueError):
                if chunk := self._parse_with_arrow(part):
                    return chunk
        return self._parse_with_python(part)

    def _plan(self, keys: list[str], lists: list[str]) -> dict[str, ColumnPlan]:
        """Return the plans by key. Keys at the top of the file keep the kinds that they have there."""
        key_of = _keys_by_name(keys, lists)
        plans = self._source.plan(list(key_of))
        return {key_of[plan.source]: self._plans.get(key_of[plan.source], plan) for plan in plans}

    def _parse_with_arrow(self, part: TextPart) -> Chunk | None:
        decode_part(part)
        table = _read_table(part, explicit_schema=self._schema, unexpected_field_behavior="error")
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        lists = [column.name for column in table.schema if pa.types.is_list(column.type)]
        lines = part.text.count(b"\n") + (not part.text.endswith(b"\n"))  # Arrow pays line ends no heed
        if len(set(table.column_names)) < table.num_columns or table.num_rows != lines:
            return None
        chunk = self._source.begin_chunk(table.num_rows, [key for key in table.column_names if key not in lists], lists)
        for key, plan in self._plan(table.column_names, lists).items():
            values = table[key].combine_chunks()
            if (
                values.type != pa.string()
                and values.null_count < len(values)
                and kind_of_type(values.type) != plan.kind
            ):
                return None
            add_column(chunk, plan, values)
        for name, key in self._find_kept(table.column_names, lists).items():
            if table[key].type != pa.string():  # a number would lose its spelling
                return None
            chunk.kept[name] = table[key].combine_chunks().fill_null("")
        return chunk

    def _find_kept(self, keys: list[str], lists: list[str]) -> dict[str, str]:
        return (
            match_names(self._settings.keep, [key for key in keys if key not in lists]) if self._settings.keep else {}
        )

    def _parse_with_python(self, part: TextPart) -> Chunk:
        objects = _read_objects(part, self._plans)
        keys = list(objects.cells)
        lists = objects.lists()
        chunk = self._source.begin_chunk(len(objects.lines), [key for key in keys if key not in lists], lists)
        for key, plan in self._plan(keys, lists).items():
            try:
                add_column(chunk, plan, objects.column(key))
            except BadValueError as error:
                raise LineError(part.offset, objects.lines[error.row], str(error)) from None
        kept = self._find_kept(keys, lists)
        chunk.kept = {name: as_cells(objects.column(key)) for name, key in kept.items()}
        return chunk


def _keys_by_name(keys: list[str], lists: list[str]) -> dict[str, str]:
    keys = [key for key in keys if key not in lists]
    return dict(zip(tidy_names(keys), keys, strict=True))


def _read_table(part: TextPart, **options: Any) -> pa.Table:
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(part.text) + 1)
    return pyarrow.json.read_json(pa.BufferReader(part.text), whole, pyarrow.json.ParseOptions(**options))


def _as_written(inferred: pa.DataType) -> pa.DataType:
    """Return the type with which Arrow should parse a key.

    Whole numbers may turn fractional further down, and dates are left as strings for our own parser.
    """
    if pa.types.is_struct(inferred):
        return pa.struct([(member.name, _as_written(member.type)) for member in inferred])
    if pa.types.is_list(inferred):
        return pa.list_(_as_written(inferred.value_type))
    if pa.types.is_timestamp(inferred):
        return pa.string()
    return pa.float64() if pa.types.is_integer(inferred) else inferred


def _read_objects(part: TextPart, known_keys: Iterable[str]) -> _Objects:
    objects = _Objects()
    for line, text in enumerate(io.StringIO(decode_part(part), newline=None), 1):
        if not text.strip():
            continue
        try:
            record = _decode(text)
            if not isinstance(record, dict):
                raise ValueError("not an object")
            for key, cell in _unrepeated(list(_flatten(record, "", 0))).items():
                objects.cells.setdefault(key, {})[len(objects.lines)] = cell
        except (ValueError, RecursionError) as error:
            reason = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            advice = "JSON Lines has one whole object on each line; for an array, use jq -c '.[]'"
            raise LineError(part.offset, line, f"{reason}: {advice}") from None
        objects.lines.append(line)
        if len(objects.cells) > MAX_COLUMNS or len(objects.cells) * len(objects.lines) > _MAX_PART_CELLS:
            raise TooLargeError(f"its objects have too many different keys, {len(objects.cells):,} or more")
    # A null in place of an object is no column.
    keys = [*known_keys, *objects.cells]
    parents = {key.rsplit(".", depth)[0] for key in keys for depth in range(1, key.count(".") + 1)}
    objects.cells = {key: cells for key, cells in objects.cells.items() if key not in parents or any(cells.values())}
    return objects


def _flatten(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    """Yield each value as a cell of text, under a key such as `user.city`."""
    if depth > _MAX_NESTING:
        raise ValueError(f"objects nest over {_MAX_NESTING} deep")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.", depth + 1)
        else:
            cell = _LIST if isinstance(value, list) else spell_cell(value)
            (key + cell).encode()  # refuses half of a surrogate pair
            yield prefix + key, cell
