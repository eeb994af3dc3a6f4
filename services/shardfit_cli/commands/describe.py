"""`shardfit describe`, which needs only the model."""

import sys
from typing import TYPE_CHECKING, Annotated

import orjson
from typer import Option

from shardfit_cli.flags import AsJson, ModelPath, ModelUrl
from shardfit_cli.output import describe_task, print_json, print_leaderboard, print_table, print_weights

if TYPE_CHECKING:
    from shardfit.learners.model import Model


def describe(
    model: ModelPath,
    trees: Annotated[bool, Option("--trees", help="Print every tree instead.")] = False,
    top: Annotated[int, Option(min=0, metavar="N", help="How many of a linear model's weights to list.")] = 20,
    url: ModelUrl = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's task, its settings and how much each feature matters."""
    from shardfit.learners.exporting import export_model
    from shardfit_cli.model_files import find_model

    loaded = find_model(model, url)
    if trees:
        sys.stdout.buffer.write(export_model(loaded, "text").content)
    elif as_json:
        print_json(_description_json(loaded))
    else:
        _print_description(loaded, top)


def _description_json(model: "Model") -> dict[str, object]:
    importances = model.parameters.importances()
    return {
        "learner": model.learner,
        "params": model.params,
        "task": model.task.model_dump(),
        "importances": {name: one.gain for name, one in importances.items()},
        "splits": {name: one.splits for name, one in importances.items()},
        "weights": model.parameters.top_weights(),
        "facts": model.parameters.facts(),
        "calibration": model.calibration and model.calibration.model_dump(),
        "leaderboard": model.leaderboard and model.leaderboard.model_dump(),
    }


def _print_description(model: "Model", top: int) -> None:
    print(f"{describe_task(model.task, model.params)}\n\nLearner: {model.learner}")
    params = {name: value for name, value in model.params.items() if value not in (None, {}, [])}
    print_table([[name, orjson.dumps(value).decode()] for name, value in params.items()])
    if facts := model.parameters.facts():
        print("\nAs trained:")
        print_table([[name, f"{value:g}"] for name, value in facts.items()])
    if model.calibration:
        print(f"\n{model.calibration.describe()}")
    if model.leaderboard:
        print_leaderboard(model.leaderboard)
    print_weights(model.parameters.top_weights(), model.task, top)
    if importances := model.parameters.importances():
        print("\nFeatures that it uses:")
        rows = [[name, f"{one.gain:6.1%}", f"{one.splits:,}"] for name, one in importances.items()]
        print_table([["", "share of gain", "splits"], *rows])
