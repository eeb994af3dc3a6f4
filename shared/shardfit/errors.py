"""The errors that users see. Each one's text is a single line that names the cause.

ShardfitError
├── InvalidInputError     422
├── NotFoundError         404
├── ConflictError         409
├── RoundTimeoutError     408
├── LostError             410
├── JobFailedError        424
├── TooLargeError         413
├── UnauthorizedError     401
├── ForbiddenError        403
├── UnavailableError      503
└── DiskFullError         507

ShardfitWarning carries the notes and warnings that the command line prints.
"""

import difflib
import errno
import warnings
from collections.abc import Collection, Iterable


class ShardfitError(Exception):
    """The base of every error that shardfit reports. `status` and `code` identify its kind in an HTTP reply."""

    status = 500
    code = "internal-error"

    def __init__(self, detail: str, *, wanted: list[int] | None = None) -> None:
        super().__init__(detail)
        self.wanted = wanted  # the parts that a store still waits for, if that is the cause


class InvalidInputError(ShardfitError, ValueError):
    status = 422
    code = "invalid-input"


class RowError(InvalidInputError):
    """A fault in one row, counted from 0.

    A caller that knows the row by another name, such as a line number, can build its own message from `cause`.
    """

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"row {row + 1}: {cause}")
        self.row, self.cause = row, cause


class NotFoundError(ShardfitError, LookupError):
    status = 404
    code = "not-found"


class ConflictError(ShardfitError):
    status = 409
    code = "conflict"


class RoundTimeoutError(ShardfitError):
    """A store's round did not finish in time. `wanted` holds the parts that have not arrived."""

    status = 408
    code = "round-timeout"


class LostError(ShardfitError):
    status = 410
    code = "lost"


class JobFailedError(ShardfitError):
    """The job failed or was cancelled, so it has no result."""

    status = 424
    code = "job-failed"


class TooLargeError(ShardfitError):
    status = 413
    code = "too-large"


class UnauthorizedError(ShardfitError):
    status = 401
    code = "unauthorized"


class ForbiddenError(ShardfitError):
    status = 403
    code = "forbidden"


class UnavailableError(ShardfitError):
    status = 503
    code = "unavailable"


class DiskFullError(ShardfitError):
    status = 507
    code = "disk-full"

    def __init__(self, detail: str = "the server's disk is full", *, wanted: list[int] | None = None) -> None:
        super().__init__(detail)


class ShardfitWarning(UserWarning):
    """A note or a warning about the data or the model."""


def warn_all(notes: Iterable[str], stacklevel: int) -> None:
    """Issue each note as a ShardfitWarning. `stacklevel` counts from the caller, as in `warnings.warn`."""
    for note in notes:
        warnings.warn(note, ShardfitWarning, stacklevel=stacklevel + 1)


def as_user_error(error: BaseException) -> ShardfitError | None:
    """Return the error to show a service's user, or None if this one is a fault in the code."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFullError()
    return error if isinstance(error, ShardfitError) else None


def over_time_limit(seconds: float) -> JobFailedError:
    return JobFailedError(f"the job reached its time_limit of {seconds:g} s")


def error_for_status(status: int) -> type[ShardfitError]:
    """Return the class of error that an HTTP status stands for."""
    return next((kind for kind in ShardfitError.__subclasses__() if kind.status == status), ShardfitError)


def quoted(text: object, limit: int = 60) -> str:
    """Return a user's text as a message shows it: in quotes, on one line, and cut to `limit` characters."""
    shown = repr(text)
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def listing(names: Collection[object], limit: int = 12) -> str:
    """Return the first `limit` names, quoted and joined by commas, with a count of the rest."""
    shown = ", ".join(quoted(name) for name in list(names)[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return "did you mean ...?" with the nearest choice, or list the choices if none is near."""
    choices = list(choices)
    nearest = difflib.get_close_matches(name[:100], choices, n=1)
    return f"did you mean {quoted(nearest[0])}?" if nearest else f"choose from {listing(choices)}"
