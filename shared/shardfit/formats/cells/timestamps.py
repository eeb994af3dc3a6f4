"""Dates and times in their usual spellings, as seconds since 1970. A time with no zone is counted as if in UTC."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfit.compute.arrays import Array
from shardfit.formats.cells.arrow_helpers import flags, floats, keep, matches, replace
from shardfit.messages.rows import NumberColumn

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"[ \x{202f}]?(?P<half>am|pm)? ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<east>\d\d):?(?P<east_minute>\d\d)?)?)?"
)
_DATES = {
    "iso": r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    "day first": rf"{_WEEKDAY}(?P<day>\d\d?)[-/ ](?P<month>{_MONTH})[-/ ](?P<year>\d{{4}}|\d\d)",
    "month first": rf"{_WEEKDAY}(?P<month>{_MONTH})\.? (?P<day>\d\d?),? (?P<year>\d{{4}})",
    "dotted": r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
}
# 01/02/2024 can be read either way.
_EITHER_WAY = {
    "dmy": r"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/](?P<year>\d{4}|\d\d)",
    "mdy": r"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>\d{4}|\d\d)",
}


def seconds(stamps: pa.Array | pa.ChunkedArray) -> Array:
    """Return Arrow timestamps or dates as float64 seconds since 1970, to the microsecond."""
    micros = stamps.cast(pa.timestamp("us", getattr(stamps.type, "tz", None)), safe=False).cast(pa.int64())
    return floats(micros) / 1e6


def need_an_order(cells: pa.Array) -> Array:
    """Return bool[cells]: whether each has the form of 01/02/2024, which may have its day or its month first."""
    return matches(cells, f"(?i){_EITHER_WAY['dmy']}{_TIME}")


def parse_timestamps(cells: pa.Array, date_order: str | None) -> NumberColumn:
    """Read trimmed cells, with the offset from UTC of those that state one. Any other text becomes NaN."""
    with suppress(pa.ArrowInvalid):
        return NumberColumn(values=seconds(cells.cast(pa.timestamp("us"))))
    with suppress(pa.ArrowInvalid):
        instants = seconds(cells.cast(pa.timestamp("us", "UTC")))
        clock_times = seconds(replace(cells, r"(Z|[-+]\d\d(:?\d\d)?)$").cast(pa.timestamp("us")))
        return NumberColumn(values=instants, utc_offsets=np.rint(clock_times - instants).astype(np.float32))
    lowered = pc.utf8_lower(cells)
    values = np.full(len(cells), np.nan)
    offsets = np.full(len(cells), np.nan, np.float32)
    for date in [*([_EITHER_WAY[date_order]] if date_order else []), *_DATES.values()]:
        found = pc.extract_regex(keep(lowered, np.isnan(values)), f"^{date}{_TIME}$")
        if found.null_count < len(found):
            rows = flags(found.is_valid())
            values[rows], offsets[rows] = _from_fields(found.drop_null())
    return NumberColumn(values=values, utc_offsets=None if np.isnan(offsets).all() else offsets)


def _from_fields(found: pa.StructArray) -> tuple[Array, Array]:
    """Return the seconds since 1970, NaN where the fields name no real time, and the offsets, NaN without a zone."""

    def number(digits: pa.Array) -> Array:
        return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))

    def equal(name: str, text: str) -> Array:
        return flags(pc.equal(found.field(name), text))

    year, day, hour, minute, second, east, east_minute = (
        number(found.field(name)) for name in ("year", "day", "hour", "minute", "second", "east", "east_minute")
    )
    named = pc.index_in(pc.utf8_slice_codeunits(found.field("month"), 0, 3), pa.array(_MONTHS))
    month = number(found.field("month")) if named.null_count else np.asarray(named) + 1
    short_year = np.asarray(pc.utf8_length(found.field("year"))) == 2
    year = year + short_year * np.where(year < 69, 2000, 1900)  # POSIX's pivot
    micros = number(pc.utf8_rpad(pc.utf8_slice_codeunits(found.field("fraction"), 0, 6), 6, "0"))

    twelve_hour = ~equal("half", "")
    valid = (hour <= np.where(twelve_hour, 12, 23)) & (minute < 60) & (second <= 60) & (east < 24) & (east_minute < 60)
    hour = np.where(twelve_hour, hour % 12 + 12 * equal("half", "pm"), hour)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    valid &= (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    minutes = (days.astype(np.int64) * 24 + hour) * 60 + minute
    offsets = np.where(equal("sign", "-"), -60, 60) * (east * 60 + east_minute)
    instants = ((minutes * 60 + second - offsets) * 1_000_000 + micros) / 1e6
    has_zone = valid & ~(equal("sign", "") & equal("utc", ""))
    return np.where(valid, instants, np.nan), np.where(has_zone, offsets, np.nan)
