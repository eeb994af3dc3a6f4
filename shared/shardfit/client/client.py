"""`Client` and `Job`: train, score and manage models on a cluster, from a Python program."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Self

import pyarrow as pa

from shardfit.client.frames import Data, as_table, as_training_table, is_place, with_column
from shardfit.client.job_progress import job_progress
from shardfit.client.keywords import naming_keywords
from shardfit.client.model import Model, Options
from shardfit.client.rest import ClusterClient, check_success
from shardfit.client.session import Session
from shardfit.client.train_request import Source, TrainRequest, find_files
from shardfit.errors import InvalidInputError, quoted, warn_all
from shardfit.formats.cells.casting import spell_value
from shardfit.formats.cells.python_values import plain_cell, spell_cell
from shardfit.formats.io.in_memory import InMemoryTable
from shardfit.formats.where.filter import Where
from shardfit.messages.cluster import WorkerInfo
from shardfit.messages.codec import validate
from shardfit.messages.datasets import DATASET_SCHEME, Cell, Dataset, DatasetRequest, ReadOptions
from shardfit.messages.jobs import Job as JobInfo
from shardfit.messages.jobs import JobEvent, JobRequest, Placement, ScoringRequest, TableFormat
from shardfit.messages.models import Alias, ModelInfo, PredictReply, PredictRequest
from shardfit.scoring.held_out import read_held_out
from shardfit.transport.address import resolve_token, resolve_url


@naming_keywords
class Job:
    """A training or scoring job. It runs on the cluster, whether or not this program waits for it."""

    def __init__(self, cluster: ClusterClient, info: JobInfo, cleanup: ExitStack) -> None:
        self._info = info
        self._cluster = cluster
        self._cleanup = cleanup  # deletes what was uploaded for the job
        self._has_warned = False

    def __repr__(self) -> str:
        return f"<shardfit.Job {self.id} {self.info.state}>"

    @property
    def id(self) -> str:
        return self._info.id

    @property
    def info(self) -> JobInfo:
        """The job as last seen: its `state`, `progress`, `metrics`, `notes` and so on."""
        return self._info

    def refresh(self) -> JobInfo:
        """Fetch the job's present state into `info`, and return it."""
        return self._update(self._cluster.describe_job(self.id))

    def events(self, offset: int = 0) -> list[JobEvent]:
        """Return the job's history from this event on: its changes of state, its iterations and so on."""
        return self._cluster.list_all(JobEvent, f"jobs/{self.id}/events", offset)

    def held_out_predictions(self) -> pa.Table:
        """Return each held-out row's number, fold, label and prediction, if the job was asked to keep them."""
        check_success(self.refresh())
        return read_held_out(self._cluster.download_held_out(self.id, "parquet"))

    def cancel(self, keep_best: bool = False) -> None:
        """Stop the job. With `keep_best`, a search succeeds with the trials that have finished."""
        self._update(self._cluster.cancel(self.id, keep_best))

    def wait(self, timeout: float | None = None, progress: bool = True) -> Model:
        """Wait for the job to end, and return the model that it trained or scored with.

        Each of its notes and warnings comes as a ShardfitWarning. Raise JobFailedError if it failed or was cancelled,
        and TimeoutError after `timeout` seconds, which leaves it running.
        """
        deadline = deadline_after(timeout)
        with job_progress(self.info, progress) as show:
            while not self.info.ended:
                show(self._poll(deadline))
        self._warn_once()
        return self._result()

    def _poll(self, deadline: float) -> JobInfo:
        self._update(self._cluster.describe_job(self.id, long_poll=True))
        if not self.info.ended and monotonic() >= deadline:
            raise TimeoutError(f"job {self.id} is still {self.info.state}")
        return self.info

    def _update(self, info: JobInfo) -> JobInfo:
        self._info = info
        if info.ended:
            self._cleanup.close()
        return info

    def _warn_once(self) -> None:
        if self.info.state == "succeeded" and not self._has_warned:
            self._has_warned = True
            warn_all([*self.info.notes, *self.info.warnings], stacklevel=4)

    def _result(self) -> Model:
        return _fetch_model(self._cluster, check_success(self.info).model or "")


@naming_keywords
class Client:
    """A connection to a cluster. `url` and `token` default to SHARDFIT_URL and SHARDFIT_TOKEN.

    Replies, such as `Dataset` and `ModelInfo`, have the same fields as in the REST API. Wherever a model is taken, it
    may be a `Model`, an id or an alias.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._url = resolve_url(url)
        self._cluster = ClusterClient(self._url, resolve_token(token))

    @property
    def url(self) -> str:
        return self._url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._cluster.close()

    def train(
        self,
        /,
        data: Data,
        label: Any = None,
        *,
        learner: str = "gbt",
        search: Mapping[str, Any] | None = None,
        validation: Data = None,
        weight: Any = None,
        offset: Any = None,
        exposure: Any = None,
        group: Any = None,
        time: Any = None,
        held_out_predictions: bool = False,
        features: Iterable[str] | None = None,
        ignore: Iterable[str] = (),
        positive: Cell = None,
        where: str | None = None,
        validation_where: str | None = None,
        init_model: Model | str | None = None,
        placement: Placement = "auto",
        shard_rows: int | None = None,
        name: str | None = None,
        priority: int = 0,
        time_limit: float | None = None,
        refresh: bool = False,
        options: Options = None,
        **params: Any,
    ) -> Job:
        """Upload the data, and submit a training job. Other keywords are the learner's settings.

        `label` and `weight` are columns' names, or have a value for each row. `validation` is then `(data, label)`
        or `(data, label, weight)`. So may `offset`, `exposure`, `group` and `time`, whose columns validation data must
        have under the same names. What was uploaded is deleted once the job is seen to have ended.
        """
        if callable(params.get("loss")):
            raise InvalidInputError(
                "code never travels to a cluster: install the loss on the workers as an entry point in the group "
                "shardfit.losses, and set loss='custom:NAME'"
            )
        features = None if features is None else _names(features)
        ignore = _names(ignore)
        roles = {"label": label, "weight": weight, "offset": offset, "exposure": exposure, "group": group, "time": time}
        used = _columns_used(features, [where, validation_where], list(roles.values()))
        to_table = partial(as_training_table, used=used, ignored=ignore)
        source, names = _as_source(data, to_table, roles)
        validation_source = None
        if validation is not None:
            rows, labels, weights = _split_validation(validation)
            validation_source, _ = _as_source(rows, to_table, {"label": labels, "weight": weights}, names)
        fields = {
            "dataset": "pending",
            **names,
            "held_out_predictions": held_out_predictions,
            "learner": learner,
            "search": as_plain(search),
            "features": features,
            "ignore": ignore,
            "positive": as_plain(positive),
            "placement": placement,
            "shard_rows": shard_rows,
            "name": name,
            "priority": priority,
            "time_limit": time_limit,
            "params": as_plain(params),
        }
        if isinstance(init_model, str):
            init_model = self.model(init_model)
        training = TrainRequest(
            data=source,
            validation=validation_source,
            options=validate(ReadOptions, options or {}),
            request=validate(JobRequest, fields),
            init_model=init_model._model if init_model else None,
            refresh=refresh,
            where=where,
            validation_where=validation_where,
        )
        with ExitStack() as cleanup:
            session = Session(self._cluster, cleanup, shows_progress=False)
            datasets = training.ingest(session, training.list_files(with_uris=False))
            info = training.submit(session, datasets)
            return Job(self._cluster, info, cleanup.pop_all())

    def upload(
        self,
        data: Data,
        *,
        name: str | None = None,
        where: str | None = None,
        like: Dataset | None = None,
        refresh: bool = False,
        options: Options = None,
    ) -> Dataset:
        """Create a data set that stays until it is deleted, for several jobs to take as `data` or `validation`.

        If `data` is a data set itself, `where` and `options` are added to its own.
        """
        source, _ = _as_source(data, as_training_table)
        fields = {"name": name, "where": where, "like": like and like.id, "options": options or {}}
        request = validate(DatasetRequest, fields | {"sources": ["pending"], "refresh": refresh})
        with ExitStack() as cleanup:
            session = Session(self._cluster, cleanup, shows_progress=False)
            request.sources = _upload_source(session, source)
            dataset = session.create_dataset(request, keep=False)
            cleanup.pop_all()
        warn_all(dataset.notes, stacklevel=3)
        return dataset

    def score(
        self,
        model: Model | str,
        data: Data,
        out: str | None = None,
        *,
        keep: Iterable[str] = (),
        where: str | None = None,
        format: TableFormat = "csv",
        explain: bool = False,
        decision: bool = False,
        analyze: Mapping[str, str] | None = None,
        priority: int = 0,
        time_limit: float | None = None,
        options: Options = None,
    ) -> Job:
        """Submit a job that writes predictions as part files under `out`, a place that the cluster may write to.

        Without `out`, the cluster keeps the parts. With `analyze`, such as `{"by": "region"}` or `{}`, the job also
        measures and explains the model on these rows, in `info.output.analysis`.
        """
        name = self._model_name(model)
        keep = _names(keep)
        also = [*keep, *(analyze or {}).values(), *(Where(where).columns if where else ())]
        source, _ = _as_source(data, lambda rows: as_table(rows, self._cluster.describe_model(name).task, also))
        fields: dict[str, Any] = {
            "model": name,
            "out": out,
            "keep": keep,
            "explain": explain,
            "decision": decision,
            "where": where,
            "format": format,
            "analyze": analyze,
            "priority": priority,
            "time_limit": time_limit,
            "options": options,
        }
        cleanup = ExitStack()
        if isinstance(source, Dataset):
            fields["dataset"] = source.id
        else:
            fields["sources"] = _upload_source(Session(self._cluster, cleanup, shows_progress=False), source)
        return Job(self._cluster, self._cluster.submit(validate(ScoringRequest, fields)), cleanup)

    def predict(
        self, model: Model | str, rows: Sequence[Mapping[str, Any]], *, explain: bool = False, decision: bool = False
    ) -> PredictReply:
        """Score a few rows on the cluster, and return their predictions at once."""
        request = validate(PredictRequest, {"rows": _as_json_rows(rows), "explain": explain, "decision": decision})
        reply = self._cluster.predict(self._model_name(model), request)
        warn_all(reply.notes, stacklevel=3)
        return reply

    def job(self, id: str) -> Job:
        """Return a job that was submitted earlier, by any client."""
        return Job(self._cluster, self._cluster.describe_job(id), ExitStack())

    def model(self, name: str) -> Model:
        """Download a model by its id or an alias."""
        return _fetch_model(self._cluster, name)

    def upload_model(self, model: Model, name: str | None = None) -> ModelInfo:
        return self._cluster.upload_model(model.to_bytes(), name)

    def set_alias(self, name: str, model: Model | str) -> Alias:
        """Point the alias `name` at a model, creating the alias if need be."""
        return self._cluster.point_alias(name, self._model_name(model))

    def roll_back_alias(self, name: str) -> Alias:
        """Point an alias at its previous model."""
        return self._cluster.roll_back_alias(name)

    def workers(self) -> list[WorkerInfo]:
        return self._cluster.describe().workers

    def datasets(self) -> list[Dataset]:
        return self._cluster.list_all(Dataset, "datasets")

    def jobs(self) -> list[JobInfo]:
        return self._cluster.list_all(JobInfo, "jobs")

    def models(self) -> list[ModelInfo]:
        return self._cluster.list_all(ModelInfo, "models")

    def aliases(self) -> list[Alias]:
        return self._cluster.list_all(Alias, "aliases")

    def delete(self, id: str | Dataset | Job | Model) -> None:
        """Delete a data set, a job or a model, itself or by its id.

        Anything else goes by its name: `alias/NAME`, `stream/NAME`, `daemon/NAME` or `store/NAME`.
        """
        self._cluster.delete(id if isinstance(id, str) else id.id or "a model from a file")

    def backup(self, out: str | os.PathLike[str]) -> None:
        """Save the cluster's models, aliases, jobs, stores and streams in a file, for `shardfit restore`."""
        self._cluster.save_backup(Path(out))

    def _model_name(self, model: Model | str) -> str:
        """Return a model's id or alias. A model that came from no cluster is uploaded first."""
        return model if isinstance(model, str) else model.id or self.upload_model(model).id


def _columns_used(features: list[str] | None, conditions: list[str | None], columns: list[Any]) -> list[str] | None:
    """Return the columns of a frame that training needs, or None for all. In `columns`, only names count."""
    in_conditions = [name for text in conditions if text for name in Where(text).columns]
    return features and [*features, *in_conditions, *(name for name in columns if isinstance(name, str))]


def _split_validation(validation: Any) -> tuple[Data, Any, Any]:
    """Return the rows, the labels and the weights in `validation`, with None for those that it lacks."""
    if isinstance(validation, list) and len(validation) == 1 and isinstance(validation[0], tuple):  # as in XGBoost
        validation = validation[0]
    if not isinstance(validation, tuple):
        return validation, None, None
    rows, labels, weights = (*validation, None)[:3]
    return rows, labels, weights


def _as_source(
    data: Data,
    to_table: Callable[[Data], pa.Table],
    roles: Mapping[str, Any] = {},
    known_names: Mapping[str, str | None] = {},
) -> tuple[Source, dict[str, str | None]]:
    """Return the data as a source, and the name of the column of each role, such as the label.

    A role that has a value for each row becomes a column, under its name in `known_names` if it has one there. Rows
    that lack the known column of weights get a weight of 1.
    """
    if is_place(data) or isinstance(data, Dataset):
        if given := [role for role, column in roles.items() if not isinstance(column, str | None)]:
            raise InvalidInputError(f"for a file or a data set, give the names of columns, and no values of {given[0]}")
        return data if isinstance(data, Dataset) else os.fspath(data), dict(roles)
    table = to_table(data)
    names = {}
    for role, column in roles.items():
        name = known_names.get(role)
        if role == "weight" and column is None and name and name not in table.column_names:
            column = [1.0] * table.num_rows
        table, names[role] = with_column(table, column, role, name)
    return InMemoryTable.of(table), names


def _upload_source(session: Session, source: Source) -> list[str]:
    """Upload a source unless the cluster can read it itself, and return what a request names it by."""
    if isinstance(source, Dataset):
        return [DATASET_SCHEME + source.id]
    files = find_files(source)
    return session.upload(files) if files else [str(source)]


def _fetch_model(cluster: ClusterClient, name: str) -> Model:
    info = cluster.describe_model(name)
    return Model(cluster.download_model(info.id), info)


def deadline_after(timeout: float | None) -> float:
    """Return the time on the monotonic clock at which `timeout` seconds will have passed."""
    return float("inf") if timeout is None else monotonic() + timeout


def _as_json_rows(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Cell]]:
    if hasattr(rows, "columns") or not all(isinstance(row, Mapping) for row in rows):
        raise InvalidInputError("give the rows as a list of dicts, such as frame.to_dict('records')")
    return [{spell_key(key): _as_json_cell(key, value) for key, value in row.items()} for row in rows]


def _as_json_cell(key: object, value: Any) -> Cell:
    try:
        cell = plain_cell(value)
    except TypeError as error:
        raise InvalidInputError(f"column {quoted(key)}: {error}") from None
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell  # JSON has no infinity


def _names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def as_plain(value: Any) -> Any:
    """Return a value as JSON would hold it: arrays as lists, times as text, and None for NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {spell_key(key): as_plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [*map(as_plain, value)]
    if isinstance(value, float) and math.isnan(value):
        return None
    return value.isoformat() if hasattr(value, "isoformat") else value


def spell_key(key: Any) -> str:
    """Return a mapping's key as text, spelled as the name of a class with that value would be."""
    key = as_plain(key)
    return spell_value(key, "numeric") if isinstance(key, float) else spell_cell(key)
