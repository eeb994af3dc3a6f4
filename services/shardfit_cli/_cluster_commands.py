"""Commands that manage what a cluster holds."""

import os
from contextlib import closing
from typing import Annotated

from typer import Argument, Option

from shardfit._errors import InvalidInputError
from shardfit_cli._model_commands import AsJson

Url = Annotated[str | None, Option("--url", metavar="URL", help="The cluster. Also SHARDFIT_URL.")]


def alias(
    name: Annotated[str, Argument(metavar="NAME")],
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="The id of a model on the cluster, or an alias.")
    ] = None,
    rollback: Annotated[bool, Option("--rollback", help="Point it at its previous model.")] = False,
    delete: Annotated[bool, Option("--delete", help="Delete the name. Its models stay.")] = False,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Point a name at a model, or show where it points. The name works wherever a model's id does."""
    from shardfit.client._connection import DEFAULT_URL
    from shardfit_cli._output import print_json, print_table
    from shardfit_cli._visit import connect

    if (model is not None) + rollback + delete > 1:
        raise InvalidInputError("give only one of MODEL, --rollback and --delete")
    with closing(connect(url or os.environ.get("SHARDFIT_URL") or DEFAULT_URL)) as client:
        if delete:
            client.delete_alias(name)
            return
        if model is not None:
            found = client.point_alias(name, model)
        else:
            found = client.roll_back_alias(name) if rollback else client.describe_alias(name)
    if as_json:
        print_json(found.model_dump())
        return
    print(f"{found.name} points at {found.model}" + (", and before that at:" if found.earlier else "."))
    print_table([[one.model, f"from {one.since:%Y-%m-%d %H:%M:%S} UTC"] for one in found.earlier])
