"""A model for another program: the export, the coding of its input, and notes on what they cannot hold."""

from pathlib import Path

from shardfit.errors import listing, quoted
from shardfit.learners.model import Model
from shardfit.learners.parameters import Calibration, Export, zones_of
from shardfit.learners.registry import find_learner
from shardfit.messages.models import ExportFormat
from shardfit.util.files import replacing


def export_model(model: Model, to: ExportFormat) -> Export:
    """Return the model in this format, with notes on what the format cannot hold."""
    task = model.task
    calibrated = model.calibration and model.parameters.calibrated(model.calibration)
    export = find_learner(model.learner).export(calibrated or model.parameters, task, to)
    if to == "text" and model.calibration and (task.offset_columns or not calibrated):
        return Export(
            _with_calibration(find_learner(model.learner).export(model.parameters, task, to), model.calibration)
        )
    if to in ("text", "coding"):
        return export
    notes = list(export.notes)
    if model.calibration and not calibrated:
        notes.append("This export cannot hold the calibration, so it gives the uncalibrated probabilities.")
    if task.offset_columns:
        terms = [quoted(task.offset)] if task.offset else []
        terms += [f"the logarithm of {quoted(task.exposure)}"] if task.exposure else []
        way = "as XGBoost's base_margin" if to == "xgboost" else "as the input `offset`"
        factor = (
            f", times the calibration's slope of {model.calibration.slope!r},"
            if calibrated and model.calibration
            else ""
        )
        notes.append(f"Give {' plus '.join(terms)}{factor} {way}.")
    if task.quantiles:
        notes.append("An export gives each quantile by itself, so they may cross: sort each row's, as shardfit does.")
    if model.threshold is not None:
        notes.append(f"An export holds no threshold: compare its probabilities with {model.threshold}.")
    if zoned := [column.name for column in model.inputs() if column.name in zones_of(model.task)]:
        notes.append(f"The times of {listing(zoned)} are not in UTC: the coding's time_zones says how to take them.")
    return Export(export.content, notes)


def _with_calibration(text: Export, calibration: Calibration) -> bytes:
    """Return the listing of uncalibrated trees, after a sentence that says what calibration then does."""
    return f"{calibration.describe()} What follows is before calibration.\n".encode() + text.content


def export_paths(to: ExportFormat, path: Path) -> dict[Path, ExportFormat]:
    """Return the files that an export consists of. Its coding goes beside it, in NAME.coding.json."""
    if to in ("text", "coding") or not path.name:
        return {path: to}
    return {path: to, path.with_name(f"{path.name}.coding.json"): "coding"}


def save_export(model: Model, to: ExportFormat, path: Path) -> list[str]:
    """Write the export and its coding, and return the notes."""
    exports = {destination: export_model(model, form) for destination, form in export_paths(to, path).items()}
    for destination, export in exports.items():
        with replacing(destination) as file:
            file.write(export.content)
    if to == "xgboost" and path.suffix != ".json":
        return [
            "XGBoost goes by a file's name, and reads this format from one that ends in .json.",
            *exports[path].notes,
        ]
    return exports[path].notes
