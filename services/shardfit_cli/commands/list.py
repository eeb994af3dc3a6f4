"""`shardfit list`: what a running cluster holds, as a table or as JSON."""

from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from typing import Annotated, Any, Literal

from typer import Argument

from shardfit.messages.codec import Message
from shardfit.messages.datasets import Dataset
from shardfit.messages.jobs import Job
from shardfit_cli.flags import AsJson, Url
from shardfit_cli.output import print_json, print_table

Collection = Literal["jobs", "models", "datasets", "aliases", "streams", "daemons", "stores", "workers"]

# A column is the item's field of that name, unless it is in _DERIVED.
_COLUMNS = {
    "jobs": "id kind state progress data model created_at name detail",
    "models": "id aliases learner label data bytes created_at name",
    "datasets": "id name state rows files where created_at",
    "aliases": "name model since",
    "streams": "name learner label examples created_at",
    "daemons": "stream host port lines clients error",
    "stores": "name type parts state",
    "workers": "id url cpu threads memory_bytes",
}
_DERIVED: dict[str, Callable[[Any], object]] = {
    "progress": lambda job: f"{job.progress:.0%}",
    "state": lambda one: f"queued ({one.queue_position:,})" if getattr(one, "queue_position", None) else one.state,
    "data": lambda one: one.dataset and one.dataset.name,
    "label": lambda one: one.task.label.name,
    "port": lambda daemon: str(daemon.port),  # without a thousands separator
    "lines": lambda daemon: "learned" if daemon.learn else "only predicted",
    "aliases": lambda model: ", ".join(model.aliases),
}


def list_items(kind: Annotated[Collection, Argument()] = "jobs", url: Url = None, as_json: AsJson = False) -> None:
    """List a cluster's jobs, models, data sets and so on, newest first."""
    from shardfit.client.session import connect
    from shardfit.messages.models import Alias, ModelInfo
    from shardfit.messages.stores import StoreSummary
    from shardfit.messages.streams import DaemonInfo, StreamInfo

    item_types: dict[str, type[Message]] = {
        "jobs": Job,
        "models": ModelInfo,
        "datasets": Dataset,
        "aliases": Alias,
        "streams": StreamInfo,
        "daemons": DaemonInfo,
        "stores": StoreSummary,
    }
    with closing(connect(url)) as client:
        items = client.describe().workers if kind == "workers" else client.list_all(item_types[kind], kind)
    if as_json:
        print_json({"items": [item.model_dump() for item in items]})
    else:
        titles = _COLUMNS[kind].split()
        print_table([titles, *([_cell(item, title) for title in titles] for item in items)])


def _cell(item: Message, title: str) -> str:
    value = _DERIVED[title](item) if title in _DERIVED else getattr(item, title)
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return f"{value:,}" if isinstance(value, int) else str(value or "-")
