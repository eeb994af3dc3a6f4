"""Finds the live files of a Delta Lake table, by letting the deltalake package read the table's log."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import orjson
import pyarrow as pa

from shardfit.errors import InvalidInputError, ShardfitError, quoted
from shardfit.formats.cells.arrow_types import kind_of_type
from shardfit.formats.cells.casting import Spelling
from shardfit.formats.io.lake_tables import DELTA_LOG
from shardfit.formats.io.locations import as_path_or_uri, is_uri
from shardfit.formats.io.storage import list_folder, open_location
from shardfit.formats.schema.column_plan import ColumnPlan
from shardfit.messages.codec import Message
from shardfit.messages.datasets import Kind

# With these features, a file that has no deletion vector is still plain Parquet.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\..+)")
_SIDECARS = "_sidecars"


class DeltaLayout(Message):
    """What a table says about the files that belong to it."""

    table: str
    """The location of its top folder."""
    columns: dict[str, str]
    """The name that each column has in the files, without partition columns. An older file may lack some."""


@dataclass(frozen=True)
class LiveFile:
    location: str
    partition: dict[str, str]  # values as text, which is empty for null


@dataclass(frozen=True)
class DeltaSnapshot:
    """The latest version of a table: the files that hold its rows, and how to read them."""

    layout: DeltaLayout
    files: list[LiveFile]
    partition_kinds: dict[str, Kind]


def read_snapshot(table: str, permit: Callable[[str], None]) -> DeltaSnapshot:
    """Return a table's latest version. `permit` is asked for each file of the log before it is read."""
    about = f"the Delta table {quoted(table, 200)}"
    permit(f"{table}/{DELTA_LOG}")
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InvalidInputError(
            f"{about} cannot be read without the deltalake package: install shardfit[delta]"
        ) from None
    # deltalake reads a copy of the log, so that it needs no keys of its own and reaches nothing that is not permitted.
    with TemporaryDirectory(prefix="shardfit-") as copy:
        try:
            _copy_log(f"{table}/{DELTA_LOG}", Path(copy, DELTA_LOG), permit)
            return _describe(table, DeltaTable(copy))
        except ShardfitError:
            raise
        except Exception as error:  # deltalake raises plain exceptions as well as its own
            reason = " ".join(str(error).replace(copy, table).split())
            raise InvalidInputError(f"{about} cannot be read: {reason}") from None


def _copy_log(log: str, copy: Path, permit: Callable[[str], None]) -> None:
    """Copy the last checkpoint and the commits that follow it."""

    def fetch(name: str) -> Path:
        permit(f"{log}/{name}")
        with open_location(f"{log}/{name}") as content, (copy / name).open("wb") as file:
            shutil.copyfileobj(content, file)
        return copy / name

    (copy / _SIDECARS).mkdir(parents=True)
    names = list_folder(log)
    versions = {name: int(found[1]) for name in names if (found := _LOG_FILE.fullmatch(name))}
    checkpoints = {version for name, version in versions.items() if ".checkpoint." in name}
    first = 0
    if "_last_checkpoint" in names:
        with suppress(orjson.JSONDecodeError):  # it is only a hint, and may be half written
            hinted = orjson.loads(fetch("_last_checkpoint").read_bytes()).get("version")
            first = hinted if hinted in checkpoints else 0
        (copy / "_last_checkpoint").unlink()
    for name, version in versions.items():
        if version < first:
            continue
        fetched = fetch(name)
        if ".checkpoint." not in name:
            continue
        for sidecar in _sidecars_of(fetched):
            if not re.fullmatch(r"\w[\w.-]*", sidecar):
                raise ValueError(f"its checkpoint names the file {quoted(sidecar, 200)}, which is outside its log")
            fetch(f"{_SIDECARS}/{sidecar}")


def _sidecars_of(checkpoint: Path) -> Iterator[str]:
    """Yield the paths of the further files that a checkpoint is kept in."""
    import pyarrow.parquet

    if checkpoint.suffix == ".json":
        actions = [orjson.loads(line) for line in checkpoint.read_bytes().splitlines() if line.strip()]
    else:
        with pyarrow.parquet.ParquetFile(checkpoint) as parquet:
            actions = parquet.read(["sidecar"]).to_pylist()
    return (action["sidecar"]["path"] for action in actions if action.get("sidecar"))


def _describe(location: str, table: Any) -> DeltaSnapshot:
    """Return the snapshot of a `DeltaTable`. Raise ValueError if its rows are not just those of its live files."""
    if unknown := set(table.protocol().reader_features or ()) - _KNOWN_FEATURES:
        raise ValueError(f"it uses the feature {min(unknown)}: export it as Parquet")
    metadata = table.metadata()
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
    if mapping not in ("none", "name"):
        raise ValueError(f"it uses column mapping by {mapping}: export it as Parquet")
    actions = pa.table(table.get_add_actions())
    if "deletion_vector" in actions.column_names and actions["deletion_vector"].null_count < len(actions):
        raise ValueError("it has deletion vectors: remove them with REORG TABLE ... APPLY (PURGE)")

    stored_names = {
        field.name: field.name if mapping == "none" else field.metadata["delta.columnMapping.physicalName"]
        for field in table.schema().fields
    }
    cells: dict[str, list[str]] = {}
    kinds: dict[str, Kind] = {}
    for name in metadata.partition_columns:
        del stored_names[name]
        values = actions["partition"].combine_chunks().field(name) if len(actions) else pa.nulls(0)
        if kind := _partition_kind(name, values):
            kinds[name] = kind
            cells[name] = values.cast(pa.string()).fill_null("").to_pylist()
    files = [
        LiveFile(_locate(location, path), {name: values[row] for name, values in cells.items()})
        for row, path in enumerate(actions["path"].to_pylist())
    ]
    files.sort(key=lambda file: file.location.split("/"))
    return DeltaSnapshot(DeltaLayout(table=location, columns=stored_names), files, kinds)


def _partition_kind(name: str, values: pa.Array) -> Kind | None:
    """Return the kind that these values would have in a Parquet file, or None for a type that cannot be used."""
    if not (kind := kind_of_type(values.type)):
        return None
    return ColumnPlan(name, name, None, Spelling(), has_types=True).decide(values, []).kind or kind


def _locate(table: str, path: str) -> str:
    """Return the location of a file that the log names by a relative or an absolute URI."""
    if path.startswith("file:"):
        return as_path_or_uri(re.sub("^file:/+", "file:///", path))
    return unquote(path) if is_uri(path) or path.startswith("/") else f"{table}/{unquote(path)}"
