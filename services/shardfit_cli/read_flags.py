"""The flags that say how to read a file, which every command that takes DATA has."""

import csv
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from shardfit.messages.codec import validate
from shardfit.messages.datasets import ReadOptions, parse_kinds


def _flag(kind: Any, metavar: str, text: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=text)]


_FLAGS = {
    "format": _flag(str, "NAME", "csv, parquet, arrow, orc, xlsx, jsonl, libsvm or vw. By default, recognised."),
    "kind": _flag(list[str], "COL=KIND", "numeric, categorical, boolean, timestamp or text. Repeatable."),
    "names": _flag(str, "A,B,...", "Names for all columns."),
    "header": Annotated[bool | None, Option("--header/--no-header", help="Whether the first row holds names.")],
    "skip_lines": _flag(int, "N", "Lines to pass over at the top."),
    "separator": _flag(str, "CHAR", "One character, or 'tab'."),
    "quotes": Annotated[bool | None, Option("--quotes/--no-quotes", help="Whether a cell may be in quotes.")],
    "decimal": _flag(str, "CHAR", "The decimal mark: '.' or ','."),
    "encoding": _flag(str, "NAME", "By default, utf-8."),
    "missing": _flag(list[str], "TEXT", "A cell that means missing, in place of NA, null, ? and the like. Repeatable."),
    "date_order": _flag(str, "dmy|mdy", "How to read 01/02/2024."),
    "sheet": _flag(str, "NAME", "The sheet to read, where a workbook has several."),
}


def split_names(names: str) -> list[str]:
    """Split a list of names at its commas. A name that has a comma is written in double quotes."""
    return next(csv.reader([" ".join(names.splitlines())]), [])


def with_read_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `options` parameter with the flags that make it up."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _FLAGS}
        flags = {name: value for name, value in given.items() if value not in (None, [])}
        flags["kinds"] = parse_kinds(flags.pop("kind", []))
        if "names" in flags:
            flags["names"] = split_names(flags["names"])
        command(**arguments, options=validate(ReadOptions, flags))

    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "options"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
        for name, flag in _FLAGS.items()
    ]
    with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return with_options
