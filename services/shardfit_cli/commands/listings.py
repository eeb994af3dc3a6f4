"""`shardfit list`."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from shardfit.client.rest import ClusterClient
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.codec import Message
from shardfit.messages.datasets import Dataset
from shardfit.messages.jobs import Job
from shardfit.messages.models import Alias, ModelInfo
from shardfit.messages.stores import StoreSummary
from shardfit.messages.streams import StreamInfo
from shardfit_cli.output import print_json, print_table

# Each column is a field, or is worked out from the item.
_LISTINGS: dict[str, tuple[type[Message], str]] = {
    "jobs": (Job, "id kind state progress data model created_at detail"),
    "models": (ModelInfo, "id aliases learner label data bytes created_at"),
    "datasets": (Dataset, "id name state rows files where created_at"),
    "aliases": (Alias, "name model since"),
    "streams": (StreamInfo, "name learner label examples created_at"),
    "stores": (StoreSummary, "name type parts state"),
    "workers": (WorkerInfo, "id url cpu threads memory_bytes"),
}
_DERIVED: dict[str, Callable[[Any], object]] = {
    "progress": lambda job: f"{job.progress:.0%}",
    "data": lambda one: one.dataset and one.dataset.name,
    "label": lambda one: one.task.label.name,
    "aliases": lambda model: ", ".join(model.aliases),
}


def print_listing(client: ClusterClient, kind: str, as_json: bool) -> None:
    message, titles = _LISTINGS[kind]
    items = client.describe().workers if kind == "workers" else client.list_all(message, kind)
    if as_json:
        print_json({"items": [item.model_dump() for item in items]})
    else:
        print_table([titles.split(), *([_cell(item, title) for title in titles.split()] for item in items)])


def _cell(item: Message, title: str) -> str:
    value = _DERIVED[title](item) if title in _DERIVED else getattr(item, title)
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return f"{value:,}" if isinstance(value, int) else str(value or "-")
