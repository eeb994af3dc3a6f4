"""The commands. Each imports what it needs when it runs, so that all of them start quickly."""

from typing import Annotated

import typer

from shardfit._version import __version__
from shardfit_cli import _cluster_commands, _model_commands, _service_commands

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    _model_commands.demo,
    _model_commands.inspect,
    _model_commands.train,
    _model_commands.predict,
    _model_commands.evaluate,
    _model_commands.describe,
    _model_commands.export,
    _model_commands.send,
    _cluster_commands.list_held,
    _cluster_commands.watch,
    _cluster_commands.cancel,
    _cluster_commands.download,
    _cluster_commands.delete,
    _cluster_commands.alias,
    _service_commands.serve_model,
    _service_commands.up,
    _service_commands.scale,
    _service_commands.datasplit,
    _service_commands.aggregator,
    _service_commands.worker,
    _service_commands.compile,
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
