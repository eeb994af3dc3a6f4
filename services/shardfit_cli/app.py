"""The commands. Each imports what it needs when it runs, so that all of them start quickly."""

from typing import Annotated

import typer

from shardfit._version import __version__
from shardfit_cli import model_commands
from shardfit_cli.commands import manage, services

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    model_commands.demo,
    model_commands.inspect,
    model_commands.train,
    model_commands.predict,
    model_commands.evaluate,
    model_commands.describe,
    model_commands.export,
    model_commands.send,
    manage.list_held,
    manage.watch,
    manage.cancel,
    manage.download,
    manage.delete,
    manage.alias,
    services.serve_model,
    services.up,
    services.scale,
    services.datasplit,
    services.aggregator,
    services.worker,
    services.compile,
):
    app.command(command.__name__.partition("_")[0])(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"shardfit {__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the release.")] = False,
) -> None:
    """Train models on a cluster, with the same bytes for any number of workers."""
