"""The list of commands, in the order of --help."""

from collections.abc import Callable
from typing import Annotated

import typer

from shardfit._version import __version__
from shardfit_cli.commands import backup, manage, services
from shardfit_cli.commands.compile import compile_kernels
from shardfit_cli.commands.daemon import daemon
from shardfit_cli.commands.demo import demo
from shardfit_cli.commands.describe import describe
from shardfit_cli.commands.evaluate import drift, evaluate
from shardfit_cli.commands.export import export, import_model
from shardfit_cli.commands.inspect import inspect
from shardfit_cli.commands.list import list_items
from shardfit_cli.commands.predict import predict
from shardfit_cli.commands.send import send
from shardfit_cli.commands.serve import serve_model
from shardfit_cli.commands.train import train

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "inspect": inspect,
    "train": train,
    "predict": predict,
    "evaluate": evaluate,
    "drift": drift,
    "describe": describe,
    "export": export,
    "import": import_model,
    "send": send,
    "daemon": daemon,
    "list": list_items,
    "watch": manage.watch,
    "cancel": manage.cancel,
    "download": manage.download,
    "delete": manage.delete,
    "alias": manage.alias,
    "serve": serve_model,
    "up": services.up,
    "scale": services.scale,
    "backup": backup.backup,
    "restore": backup.restore,
    "datasplit": services.datasplit,
    "aggregator": services.aggregator,
    "worker": services.worker,
    "compile": compile_kernels,
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"shardfit {__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the release.")] = False,
) -> None:
    """Train models on a cluster, with the same bytes for any number of workers."""
