"""From what a user asks to train on, to data sets and a job on a cluster."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shardfit.client.session import Session
from shardfit.errors import InvalidInputError
from shardfit.formats.cells.names import match_names
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.io.remote import is_uri
from shardfit.formats.io.sources import SourceFile, as_path_or_uri, list_files
from shardfit.formats.reading import files_with_content
from shardfit.formats.where.filter import Where, read_where, skip_folders
from shardfit.learners.model import Model
from shardfit.messages.datasets import Dataset, DatasetRequest, ReadOptions
from shardfit.messages.jobs import Job, JobRequest
from shardfit.training.planning.plan import read_settings

Source = str | InMemoryTable | Dataset


class _Selection(NamedTuple):
    source: int  # a position in `sources`
    where: Where | None


@dataclass(frozen=True)
class TrainRequest:
    data: Source
    validation: Source | None
    options: ReadOptions
    request: JobRequest  # its data sets are filled in once they exist
    start: Model | None = None
    refresh: bool = False
    where: str | None = None
    validation_where: str | None = None

    @cached_property
    def sources(self) -> list[Source]:
        is_same = self.validation is self.data or _is_same_place(self.validation, self.data)
        return [self.data] if self.validation is None or is_same else [self.data, self.validation]

    def list_files(self, with_uris: bool) -> list[list[SourceFile]]:
        """By source, after refusing what can be refused here. A running cluster reads URIs with its own keys."""
        read_settings(self.request, self.start)
        self._check_options()
        listed = []
        for position, source in enumerate(self.sources):
            conditions = [one.where for one in self._selections if one.source == position]
            if isinstance(source, Dataset) and any(conditions):
                raise InvalidInputError("a data set's rows are chosen when it is made: give `where` to upload")
            files = find_files(source, with_uris)
            wanted = {
                one.name: one for where in conditions if files for one in skip_folders(files, self.options, where)
            }
            listed.append([wanted[file.name] for file in files if file.name in wanted])
        return listed

    def ingest(self, session: Session, files: list[list[SourceFile]]) -> list[Dataset]:
        """The training data, and then any validation data."""
        uploads = [None if session.is_temporary else session.upload(own) for own in files]
        datasets: list[Dataset] = []
        for position, where in self._selections:
            if isinstance(source := self.sources[position], Dataset):
                datasets.append(source)
                continue
            asked = DatasetRequest(
                sources=uploads[position] or [str(source)],
                options=self.options.model_copy(update={"kinds": {} if position else self._kinds()}),
                where=where.text if where else None,
                columns=self._columns(position),
                like=datasets[0].id if datasets else None,
                rules=self.start.task.rules if self.start else None,
                refresh=self.refresh,
            )
            # A URI's data set stays, so that the next run finds its files in the cache.
            datasets.append(session.read(asked, is_kept=not uploads[position]))
        return datasets

    def submit(self, session: Session, datasets: list[Dataset]) -> Job:
        fields: dict[str, str | None] = dict(zip(("dataset", "validation"), (one.id for one in datasets), strict=False))
        if self.start:
            fields |= {"init_model": session.upload_temporary_model(self.start.to_bytes()), "label": self._label()}
        return session.client.submit(self.request.model_copy(update=fields))

    def _check_options(self) -> None:
        """Refuse options that would have no effect, since a data set has been read already."""
        are_read = [isinstance(source, Dataset) for source in self.sources]
        if (all(are_read) and (self.refresh or self.options != ReadOptions())) or (are_read[0] and self.options.kinds):
            raise InvalidInputError("a data set is read when it is made: give `options` and `refresh` to upload")

    @cached_property
    def _selections(self) -> list[_Selection]:
        where, validation_where = read_where(self.where), read_where(self.validation_where, "validation-where")
        if self.validation is None and validation_where is None:
            return [_Selection(0, where)]
        if validation_where and len(self.sources) == 1:
            where = where or validation_where.others()
        return [_Selection(0, where), _Selection(len(self.sources) - 1, validation_where)]

    def _label(self) -> str:
        return self.request.label or (self.start.task.label.name if self.start else "label")

    def _compared(self, source: int) -> list[str]:
        return [name for one in self._selections if one.source == source and one.where for name in one.where.columns]

    def _kinds(self) -> dict[str, str]:
        """Whatever an ignored column holds, it cannot be a fault."""
        compared, start = self._compared(0) + self._compared(1), self.start
        known = {column.name: column.kind for column in start.inputs()} if start and start.task.is_table else {}
        return (
            known
            | {name: "text" for name in self.request.ignore if not match_names([name], compared)}
            | self.options.kinds
        )

    def _columns(self, source: int) -> list[str] | None:
        request = self.request
        beside = [self._label(), *filter(None, [request.weight]), *request.ignore, *self._compared(source)]
        return request.features and [*request.features, *beside]


def _is_same_place(*sources: Source | None) -> bool:
    places = [as_path_or_uri(source) for source in sources if isinstance(source, str)]
    tidy = {place.rstrip("/") if is_uri(place) else os.path.normpath(Path(place).absolute()) for place in places}
    return len(places) == len(sources) and len(tidy) == 1


def find_files(source: Source, with_uris: bool = False) -> list[SourceFile]:
    if isinstance(source, InMemoryTable):
        return [source]
    if isinstance(source, Dataset) or (is_uri(as_path_or_uri(source)) and not with_uris):
        return []
    return files_with_content(list_files([source]))
