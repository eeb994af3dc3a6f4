"""Time zones. A timestamp is seconds since 1970 in UTC, and its offset is what its own clock adds to that."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np

from shardfit.compute.arrays import Array
from shardfit.errors import InvalidInputError, quoted
from shardfit.messages.datasets import ColumnRules
from shardfit.messages.rows import NumberColumn

_HOUR = 3600
_DAY = 86400
_EPOCH = datetime(1970, 1, 1)
_FIRST_SECOND, _LAST_SECOND = -62_000_000_000, 253_400_000_000  # just within the years that datetime has
_FIXED_OFFSET = re.compile(r"[-+]\d\d:?\d\d")


def is_named(zone: str) -> bool:
    """Return whether the zone is a place, whose offset may change, rather than UTC or a fixed offset."""
    return find_zone(zone).utcoffset(None) is None


def find_zone(zone: str) -> tzinfo:
    try:
        if _FIXED_OFFSET.fullmatch(zone):
            return datetime.strptime(zone, "%z").tzinfo or UTC
        return UTC if zone.upper() == "UTC" else ZoneInfo(zone)
    except (LookupError, OSError, ValueError):
        raise InvalidInputError(
            f"this machine does not know the time zone {quoted(zone)}: pip install tzdata"
        ) from None


def zone_offsets(instants: Array, zone: str) -> Array:
    """Return float32[rows]: the zone's offset in seconds at each instant, or NaN where that is missing."""
    return _look_up(instants, partial(_offset_at_instant, find_zone(zone)))


def in_learned_zone(column: NumberColumn, rules: ColumnRules) -> NumberColumn:
    """Return the timestamps with the offsets by which a model takes their hour and weekday.

    A time that came with no zone is a time on the training data's clock.
    """
    if not (rules.time_zone or rules.utc_offsets):
        return column if column.utc_offsets is None else NumberColumn(values=column.values)
    own = column.filled_offsets()
    instants = column.values.astype(np.float64)
    is_naive = np.isnan(own)
    if rules.time_zone:
        instants[is_naive] -= _look_up(instants[is_naive], partial(_offset_at_clock_time, find_zone(rules.time_zone)))
        return NumberColumn(values=instants, utc_offsets=zone_offsets(instants, rules.time_zone))
    usual = np.float32(rules.utc_offsets[0])
    instants[is_naive] -= usual
    return NumberColumn(values=instants, utc_offsets=np.where(_are_local(own, rules), own, usual))


def doubt_zone(name: str, column: NumberColumn, rules: ColumnRules) -> str | None:
    """Return a note if the training data's zone is not known well enough to be sure of these rows' hours."""
    if rules.time_zone or column.utc_offsets is None:
        return None
    own = column.utc_offsets[~np.isnan(column.utc_offsets)]
    if not rules.utc_offsets:
        return f"Column {quoted(name)} was learned in UTC or with no zone, so it is read in UTC." if own.any() else None
    if _are_local(own, rules).all():
        return None
    usual = timezone(timedelta(seconds=rules.utc_offsets[0]))
    return f"Column {quoted(name)} has times from another zone than in training, which are read at {usual}."


def _are_local(offsets: Array, rules: ColumnRules) -> Array:
    """Return bool[rows]: whether each offset is one of the training data's, or is what a change of clocks makes of one.

    An offset of 0 that the training data lacks far more often means a time converted to UTC.
    """
    shifted = np.add.outer(rules.utc_offsets, [-_HOUR, _HOUR])
    return np.isin(offsets, [*rules.utc_offsets, *shifted[shifted != 0]])


def _look_up(times: Array, offset_at: Callable[[int], float]) -> Array:
    """Ask for the offset at both ends of each day, and for single seconds only on the days when it changes."""
    offsets = np.full(len(times), np.nan, np.float32)
    present = np.isfinite(times)
    whole = np.floor(np.clip(times[present], _FIRST_SECOND, _LAST_SECOND)).astype(np.int64)
    days, day_of_row = np.unique(whole // _DAY, return_inverse=True)
    first, last = (np.array([offset_at(day * _DAY + end) for day in days.tolist()]) for end in (0, _DAY))
    found = first[day_of_row]
    changing = (first != last)[day_of_row]
    seconds, second_of_row = np.unique(whole[changing], return_inverse=True)
    found[changing] = np.array([*map(offset_at, seconds.tolist())])[second_of_row]
    offsets[present] = found
    return offsets


def _offset_at_instant(zone: tzinfo, second: int) -> float:
    instant = (_EPOCH + timedelta(seconds=second)).replace(tzinfo=UTC)
    return _seconds(instant.astimezone(zone).utcoffset())


def _offset_at_clock_time(zone: tzinfo, second: int) -> float:
    """A time that occurs twice is the first."""
    return _seconds(zone.utcoffset(_EPOCH + timedelta(seconds=second)))


def _seconds(offset: timedelta | None) -> float:
    return offset.total_seconds() if offset else 0.0
