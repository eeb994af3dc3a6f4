"""The arguments and flags that several commands share."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import orjson
from typer import Argument, Option

from shardfit.errors import InvalidInputError, quoted

Url = Annotated[str | None, Option("--url", metavar="URL", help="The cluster. Also SHARDFIT_URL.")]
Data = Annotated[str, Argument(metavar="DATA", help="A file, a folder, a quoted glob or a URI.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file, or a cluster's model by id or alias.")]
ModelUrl = Annotated[str | None, Option("--url", metavar="URL", help="The cluster that has MODEL. Also SHARDFIT_URL.")]
Condition = Annotated[
    str | None,
    Option(metavar="CONDITION", help="Only the rows that meet it, such as \"month <= 10 and origin = 'JFK'\"."),
]
Label = Annotated[str | None, Option(metavar="COL", help="The column to predict.")]
Params = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A setting of the learner. Repeatable.")]
Weight = Annotated[str | None, Option(metavar="COL", help="A column of row weights.")]
Ignore = Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out. Repeatable.")]
InitModel = Annotated[Path | None, Option(metavar="MODEL", help="Go on from this model.")]
StreamName = Annotated[str, Option(metavar="STREAM", help="The live learner. It is made if need be.")]
Classes = Annotated[str | None, Option(metavar="K|A,B,...", help="The labels 1 to K, or these.")]
Detach = Annotated[bool, Option("--detach", help="Print the id of the cluster's job, and leave it running.")]
Priority = Annotated[int, Option(metavar="N", help="On a cluster, jobs with a higher one start first.")]
TimeLimit = Annotated[float | None, Option(metavar="SECONDS", help="Stop the job once it has run for this long.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def parse_params(pairs: list[str]) -> dict[str, Any]:
    """Parse each --param KEY=VALUE. A value is JSON if it can be read as that, and otherwise text."""
    params: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = (piece.strip() for piece in pair.partition("="))
        if not equals:
            raise InvalidInputError(f"--param {quoted(pair)}: write KEY=VALUE, such as max_depth=4")
        params[key] = value
        with suppress(orjson.JSONDecodeError):
            params[key] = orjson.loads(value)
    return params


def parse_classes(text: str | None) -> int | list[str] | str | None:
    """Parse --classes, which is a count or a list of names."""
    if not text:
        return text
    return int(text) if text.isdecimal() else [name.strip() for name in text.split(",")]
