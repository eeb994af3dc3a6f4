"""`shardfit export`, which needs only the model."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from shardfit.util.progress import tell
from shardfit_cli.flags import ModelPath, ModelUrl
from shardfit_cli.output import check_destination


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
