"""Chooses the columns that a job learns from, and notes what its user should know about that choice."""

from dataclasses import dataclass, field
from typing import get_args

from shardfit.errors import InvalidInputError, TooLargeError, listing, quoted
from shardfit.formats.cells.names import find_column, match_names
from shardfit.messages.datasets import SPARSE_KINDS, CellKind, ColumnInfo, Profile, Schema
from shardfit.messages.jobs import TrainingSpec
from shardfit.messages.sparse import QID, index_of_name

_MOST_LEFT_OUT = 1_000_000  # LIBSVM indices, since the plan lists them
_KINDS_BY_ROLE = {
    "offset": (("numeric",), "a numeric column"),
    "exposure": (("numeric",), "a numeric column"),
    "group": (get_args(CellKind), "a column of single values"),
    "time": (("timestamp", "numeric"), "a column of timestamps or numbers"),
}


@dataclass
class ChosenColumns:
    """A job's features, and its columns of other roles. In sparse data, `sparse` is the only feature."""

    features: list[ColumnInfo]
    weight: ColumnInfo | None
    sparse: ColumnInfo | None
    roles: dict[str, ColumnInfo] = field(default_factory=dict)  # the offset, exposure, group and time, if any
    ignored_indices: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def choose_columns(
    spec: TrainingSpec, train: Schema, label: ColumnInfo, profile: Profile, needed: list[str]
) -> ChosenColumns:
    """Return the columns that the request selects. Unless it names its features, unique ids are left out.

    `needed` names the columns that the settings or a warm start rely on, which stay even if they are ids.
    """
    sparse = next((column for column in train.columns if column.kind in SPARSE_KINDS), None)
    indices = {name: index for name in spec.ignore if sparse and (index := index_of_name(name)) is not None}
    ignored = {_find(name, train, "ignored column").name for name in spec.ignore if name not in indices}
    # LIBSVM and Vowpal Wabbit files have a weight of their own.
    has_own_weight = sparse and "weight" in {column.name for column in train.columns} - {label.name, *ignored}
    weight_name = spec.weight or ("weight" if has_own_weight else None)
    weight = None if weight_name is None else _find_weight(weight_name, train, label)
    candidates = [sparse] if sparse else [column for column in train.columns if column is not label]
    chosen = ChosenColumns([one for one in candidates if one is not weight and one.name not in ignored], weight, sparse)
    chosen.roles = _find_roles(spec, train, label)
    chosen.features = [
        one.model_copy(update={"kind": "text"}) if one.name in profile.texts else one for one in chosen.features
    ]
    if sparse:
        chosen.ignored_indices = sorted({*indices.values(), *_unchosen_indices(spec.features, sparse)})
    elif spec.features:
        named = {_find(name, train, "feature").name for name in spec.features}
        if taken := named.intersection(one.name for one in (label, weight) if one):
            raise InvalidInputError(f"feature {quoted(min(taken))} is the label or the weight")
        chosen.features = [one for one in chosen.features if one.name in named]
    else:
        taken = {column.name for role, column in chosen.roles.items() if role != "time"}
        chosen.features = [one for one in chosen.features if one.name not in taken.difference(needed)]
        needed = [*needed, *(column.name for role, column in chosen.roles.items() if role == "time")]
        _leave_out_ids(chosen, set(profile.ids).difference(match_names(needed, profile.ids).values()))
    if not chosen.features:
        raise InvalidInputError(f"nothing to learn from: no column is left beside the label {quoted(label.name)}")
    if leaking := [one.name for one in chosen.features if one.name in profile.telling]:
        subject = f"Each of {listing(leaking)}" if len(leaking) > 1 else listing(leaking)
        chosen.warnings.append(
            f"{subject} alone nearly determines the label "
            f"{quoted(label.name)}. If it is known only after the label is, leave it out with --ignore."
        )
    if alike := [one.name for one in chosen.features if one.name in profile.lookalikes]:
        shown = "; ".join(
            f"{' and '.join(map(quoted, profile.lookalikes[name]))} in {quoted(name)}" for name in alike[:5]
        )
        chosen.notes.append(f"Some categories look like spellings of one another, and are learned apart: {shown}.")
    return chosen


def implied_group(spec: TrainingSpec, train: Schema) -> str | None:
    """Return the name of LIBSVM's `qid`, which is the group unless it is ignored or some rows lack one."""
    is_libsvm = any(column.kind == "sparse" for column in train.columns)
    has_qids = any(column.name == QID and not column.missing for column in train.columns)
    return QID if is_libsvm and has_qids and QID not in spec.ignore else None


def _find_roles(spec: TrainingSpec, train: Schema, label: ColumnInfo) -> dict[str, ColumnInfo]:
    """Return the columns of the offset, the exposure, the group and the time, where the job has them."""
    names = {role: getattr(spec, role) for role in _KINDS_BY_ROLE} | {"group": spec.group or implied_group(spec, train)}
    roles = {role: _find(name, train, role) for role, name in names.items() if name is not None}
    for role, column in roles.items():
        allowed, words = _KINDS_BY_ROLE[role]
        if column.name == label.name or (column.kind not in allowed and column.missing < train.rows):
            raise InvalidInputError(f"{role} {quoted(column.name)}: use {words} other than the label")
    return roles


def _find_weight(name: str, train: Schema, label: ColumnInfo) -> ColumnInfo:
    weight = _find(name, train, "weight")
    if "numeric" not in (weight.kind, train.rules.of(weight.name).stored_as) or weight is label:
        raise InvalidInputError(f"weight {quoted(weight.name)}: use a numeric column other than the label")
    return weight


def _leave_out_ids(chosen: ChosenColumns, ids: set[str]) -> None:
    """Drop the ids from the features, unless there are no others, as in a table of a function's values."""
    others = [one for one in chosen.features if one.name not in ids]
    if 0 < len(others) < len(chosen.features):
        names = [one.name for one in chosen.features if one.name in ids]
        chosen.notes.append(f"Not used, being unique ids: {listing(names)}. Columns named in --features are used.")
        chosen.features = others


def _unchosen_indices(features: list[str] | None, sparse: ColumnInfo) -> set[int]:
    """Return the LIBSVM indices of the data that `features` does not name, or none if it is not given."""
    if not features:
        return set()
    if not sparse.indices:
        raise InvalidInputError("features cannot choose among Vowpal Wabbit's hashed features")
    present = range(sparse.indices.base, sparse.indices.base + sparse.indices.width)
    if len(present) - len(features) > _MOST_LEFT_OUT:
        raise TooLargeError(f"features can leave out at most {_MOST_LEFT_OUT:,} of LIBSVM's indices")
    for name in features:
        index = index_of_name(name)
        if index is None or index not in present:
            raise InvalidInputError(f"feature {quoted(name)} is not one of f{present.start} to f{present.stop - 1}")
    return set(present).difference(map(index_of_name, features))


def _find(name: str, schema: Schema, role: str) -> ColumnInfo:
    names = [column.name for column in schema.columns]
    return schema.columns[names.index(find_column(name, names, role, schema.readings))]
