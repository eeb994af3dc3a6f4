"""python -m scripts.write_openapi: rewrite openapi/ from the code."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import shardfit_aggregator.app
import shardfit_datasplit.app
import shardfit_worker.app
from shardfit_service.settings import AggregatorSettings, DatasplitSettings, WorkerSettings

FOLDER = Path(__file__).parent.parent / "openapi"


def render_specs() -> dict[str, str]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as state:
        apps = {
            "aggregator.json": shardfit_aggregator.app.create_app(AggregatorSettings(state=Path(state))),
            "datasplit.json": shardfit_datasplit.app.create_app(DatasplitSettings(state=Path(state))),
            "worker.json": shardfit_worker.app.create_app(WorkerSettings()),
        }
        return {name: json.dumps(app.openapi(), indent=2) + "\n" for name, app in apps.items()}


if __name__ == "__main__":
    for name, spec in render_specs().items():
        (FOLDER / name).write_text(spec, newline="\n")
