"""`shardfit export` and `shardfit import`, which need only the model."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from shardfit.util.files import replacing
from shardfit.util.progress import tell
from shardfit_cli.flags import ModelPath, ModelUrl
from shardfit_cli.output import check_destination, describe_task
from shardfit_cli.read_flags import split_names


def export(
    model: ModelPath,
    to: Annotated[Literal["xgboost", "onnx", "libsvm"], Option(help="The format.")],
    out: Annotated[Path, Option(metavar="FILE", help="The coding of its input goes beside it, in FILE.coding.json.")],
    url: ModelUrl = None,
) -> None:
    """Write a model for another program to score with."""
    from shardfit.learners.exporting import export_paths, save_export
    from shardfit_cli.model_files import find_model

    loaded = find_model(model, url)
    model_path, coding_path = export_paths(to, out)
    check_destination(model_path, [model])
    check_destination(coding_path, [model])
    for note in save_export(loaded, to, out):
        tell(f"note: {note}")
    print(f"Wrote {model_path}, and the coding of its input to {coding_path}")


def import_model(
    file: Annotated[Path, Argument(metavar="FILE", help="XGBoost's JSON or UBJSON, or LightGBM's text.")],
    out: Annotated[Path, Option(metavar="MODEL", help="Where to save the model.")],
    label: Annotated[str | None, Option(metavar="COL", help="What the label is called. By default, label.")] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,...", help="The names of the classes 0, 1 and so on, in that order.")
    ] = None,
) -> None:
    """Convert an XGBoost or LightGBM model, to serve, explain or train further."""
    from shardfit_cli.model_files import open_file

    check_destination(out, [file])
    model, content, _ = open_file(file, label, split_names(classes) if classes else None)
    with replacing(out) as saved:
        saved.write(content)
    print(f"{describe_task(model.task, model.params)}\nSaved the model to {out}")
