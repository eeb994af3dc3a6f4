"""Turn what a user asks to train on into data sets and a job on a cluster."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shardfit.errors import InvalidInputError
from shardfit.formats.cells.names import match_names
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.io.locations import as_path_or_uri, is_uri
from shardfit.formats.io.sources import SourceFile, list_files
from shardfit.formats.reading import files_with_content
from shardfit.formats.where.filter import Where, read_where, skip_folders
from shardfit.learners.model import Model
from shardfit.messages.datasets import Dataset, DatasetRequest, ReadOptions
from shardfit.messages.jobs import ROLE_COLUMNS, Job, JobRequest
from shardfit.training.planning.plan import check_settings, inherit_roles

if TYPE_CHECKING:
    from shardfit.client.session import Session

Source = str | InMemoryTable | Dataset  # a str is a path, a glob or a URI


class _Selection(NamedTuple):
    """The rows that make up the training set, or the validation set."""

    source: int  # a position in `TrainRequest.sources`
    where: Where | None


@dataclass(frozen=True)
class TrainRequest:
    """What to train, and on which rows. Call `list_files`, then `ingest`, then `submit`."""

    data: Source
    validation: Source | None
    options: ReadOptions
    request: JobRequest  # its data sets are filled in once they exist
    init_model: Model | None = None
    refresh: bool = False
    where: str | None = None
    validation_where: str | None = None

    @cached_property
    def sources(self) -> list[Source]:
        """The training data, and then the validation data if it comes from elsewhere."""
        if self.validation is None or self.validation is self.data or _is_same_place(self.validation, self.data):
            return [self.data]
        return [self.data, self.validation]

    def list_files(self, with_uris: bool) -> list[list[SourceFile]]:
        """Check what can be checked without a cluster, and return the files of each of `sources`.

        Without `with_uris` a URI has no files here, since a running cluster lists and reads it with its own keys.
        """
        check_settings(self.request, self.init_model)
        self._check_options()
        return [self._files_of(position, with_uris) for position in range(len(self.sources))]

    def ingest(self, session: "Session", files: list[list[SourceFile]]) -> list[Dataset]:
        """Upload the files, and return the training set and then any validation set, once they have been read."""
        # A temporary cluster reads the files where they are.
        uploads = [None if session.is_temporary else session.upload(of_source) for of_source in files]

        def create(request: DatasetRequest, position: int) -> Dataset:
            if uploaded := uploads[position]:
                return session.create_dataset(DatasetRequest(**dict(request) | {"sources": uploaded}), keep=False)
            return session.create_dataset(request, keep=True)  # so that the next run finds a URI's files in the cache

        return self.create_datasets(create)

    def create_datasets(self, create: Callable[[DatasetRequest, int], Dataset]) -> list[Dataset]:
        """Return the training set and then any validation set.

        `create` reads one, given its request and the position of its source in `sources`.
        """
        datasets: list[Dataset] = []
        for position, where in self._selections:
            source = self.sources[position]
            if isinstance(source, Dataset):
                datasets.append(source)
                continue
            request = DatasetRequest(
                sources=[source if isinstance(source, str) else source.name],
                options=self.options.model_copy(update={"kinds": self._kinds() if position == 0 else {}}),
                where=where.text if where else None,
                columns=self._columns_to_read(position),
                like=datasets[0].id if datasets else None,
                rules=self.init_model.task.rules if self.init_model else None,
                refresh=self.refresh,
            )
            datasets.append(create(request, position))
        return datasets

    def job_request(self, datasets: list[Dataset]) -> JobRequest:
        """Return the request for a job on these data sets. It does not yet name `init_model`."""
        fields = {"dataset": datasets[0].id}
        if len(datasets) > 1:
            fields["validation"] = datasets[1].id
        if self.init_model:
            fields["label"] = self._label()
        return self.request.model_copy(update=fields)

    def submit(self, session: "Session", datasets: list[Dataset]) -> Job:
        """Submit the job, on the data sets that `ingest` returned."""
        request = self.job_request(datasets)
        if self.init_model:
            request.init_model = session.upload_temporary_model(self.init_model.to_bytes())
        return session.client.submit(request)

    def _check_options(self) -> None:
        """Refuse options that would have no effect, since a data set has been read already."""
        are_read = [isinstance(source, Dataset) for source in self.sources]
        has_options = self.refresh or self.options != ReadOptions()
        if (all(are_read) and has_options) or (are_read[0] and self.options.kinds):
            raise InvalidInputError("a data set is read when it is made: give `options` and `refresh` to upload")

    def _files_of(self, position: int, with_uris: bool) -> list[SourceFile]:
        """Return one source's files, without the partitions that all of its conditions rule out."""
        source = self.sources[position]
        conditions = self._conditions_on(position)
        if isinstance(source, Dataset) and any(conditions):
            raise InvalidInputError("a data set's rows are chosen when it is made: give `where` to upload")
        files = find_files(source, with_uris)
        if not files:
            return []
        wanted = {file.name: file for where in conditions for file in skip_folders(files, self.options, where)}
        return [wanted[file.name] for file in files if file.name in wanted]

    @cached_property
    def _selections(self) -> list[_Selection]:
        """The training rows, and then any validation rows."""
        where = read_where(self.where)
        validation_where = read_where(self.validation_where, "validation-where")
        if self.validation is None and validation_where is None:
            return [_Selection(0, where)]
        if validation_where and len(self.sources) == 1:
            where = where or validation_where.others()
        return [_Selection(0, where), _Selection(len(self.sources) - 1, validation_where)]

    def _conditions_on(self, position: int) -> list[Where | None]:
        return [selection.where for selection in self._selections if selection.source == position]

    def _columns_in_conditions(self, position: int) -> list[str]:
        return [name for where in self._conditions_on(position) if where for name in where.columns]

    def _label(self) -> str:
        return self.request.label or (self.init_model.task.label.name if self.init_model else "label")

    def _kinds(self) -> dict[str, str]:
        """Return the kinds to read columns as.

        A warm start keeps its model's. An ignored column is read as text, so that nothing in it can be a fault, unless
        a condition or a role needs it. The user's own kinds come before both.
        """
        kinds: dict[str, str] = {}
        if self.init_model and self.init_model.task.is_table:
            kinds |= {column.name: column.kind for column in self.init_model.inputs()}
        in_conditions = self._columns_in_conditions(0) + self._columns_in_conditions(1)
        in_use = in_conditions + self._columns_with_roles()
        kinds |= {name: "text" for name in self.request.ignore if not match_names([name], in_use)}
        return kinds | self.options.kinds

    def _columns_to_read(self, position: int) -> list[str] | None:
        """Return the columns that the job needs of one source, or None for all."""
        request = self.request
        if not request.features:
            return request.features
        others = [self._label(), *self._columns_with_roles(), *request.ignore, *self._columns_in_conditions(position)]
        return [*request.features, *others]

    def _columns_with_roles(self) -> list[str]:
        task = self.init_model.task if self.init_model else None
        request = inherit_roles(self.request, self.init_model, [*filter(None, (task.group, task.time))] if task else [])
        return [name for role in ROLE_COLUMNS if (name := getattr(request, role))]


def find_files(source: Source, with_uris: bool = False) -> list[SourceFile]:
    """Return a source's files that are not empty. A data set has none, and nor has a URI without `with_uris`."""
    if isinstance(source, InMemoryTable):
        return [source]
    if isinstance(source, Dataset) or (is_uri(as_path_or_uri(source)) and not with_uris):
        return []
    return files_with_content(list_files([source]))


def _is_same_place(first: Source, second: Source) -> bool:
    return isinstance(first, str) and isinstance(second, str) and _normalized(first) == _normalized(second)


def _normalized(source: str) -> str:
    place = as_path_or_uri(source)
    return place.rstrip("/") if is_uri(place) else os.path.normpath(Path(place).absolute())
