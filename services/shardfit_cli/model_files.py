"""Find the model that a command's MODEL argument names: a file, or else a cluster's model by its id or an alias."""

import re
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from shardfit.errors import InvalidInputError, NotFoundError, quoted
from shardfit.learners.model import Model
from shardfit.learners.registry import OpenedModel, load_model, open_model
from shardfit.messages.common import MODEL_NAME
from shardfit.messages.models import ModelInfo
from shardfit.transport.address import configured_url
from shardfit.util.progress import tell

if TYPE_CHECKING:
    from shardfit.client.rest import ClusterClient


def find_model(path: Path, url: str | None = None) -> Model:
    """Read a model from its file, or else download it from the cluster."""
    url = cluster_of(path, url)
    if not url:
        return open_file(path).model
    from shardfit.client.session import connect  # loads the readers

    with closing(connect(url)) as client:
        return load_model(client.download_model(describe_model(client, path, url).id))


def cluster_of(model: Path, url: str | None) -> str | None:
    """Return the URL of the cluster to ask for a model, or None if it is a file or no cluster has been named."""
    is_file = model.exists() and not model.is_dir()  # a folder may well share an alias's name
    if is_file or not re.fullmatch(MODEL_NAME, str(model)):
        return None
    return configured_url(url)


def describe_model(client: "ClusterClient", name: Path, url: str) -> ModelInfo:
    """Look a model up on the cluster. The error covers a mistyped file name too."""
    try:
        return client.describe_model(str(name))
    except NotFoundError:
        raise NotFoundError(f"{quoted(str(name))} is not a file, nor a model or an alias at {url}") from None


def open_file(path: Path, label: str | None = None, classes: list[str] | None = None) -> OpenedModel:
    """Load or import a model's file and print the notes on it, naming `path` in any error."""
    try:
        opened = open_model(path.read_bytes(), label, classes)
    except InvalidInputError as error:
        raise InvalidInputError(f"{quoted(str(path), 200)}: {error}") from None
    for note in opened.notes:
        tell(f"note: {note}")
    return opened
