"""Generated rows, and short ways to read, train and score in this process."""

import csv
from itertools import pairwise

import numpy as np

from shardfit.formats.chunks import ReadSettings
from shardfit.formats.io.sources import list_files
from shardfit.formats.table import Table
from shardfit.formats.where.filter import read_where
from shardfit.learners.scorer import Scorer
from shardfit.messages.datasets import BatchRequest, ColumnInfo, ReadOptions, Schema
from shardfit.messages.jobs import TrainingSpec
from shardfit.messages.rows import NumberColumn, Rows, TextColumn, positions_of
from shardfit.training.local import train_locally


def customers(rows, seed=0):
    """Return columns: numbers with gaps and infinities, categories with gaps, a class and an amount."""
    random = np.random.default_rng(seed)
    age, income = random.integers(18, 90, rows).astype(float), random.lognormal(10, 1, rows)
    city = random.integers(0, 12, rows)
    signal = (age - 50) / 15 + np.sin(city) + np.log(income) - 10
    income[random.random(rows) < 0.1] = np.nan
    income[random.random(rows) < 0.01] = np.inf
    return {
        "age": age,
        "income": income,
        "city": [f"city {code}" if code else None for code in city],
        "noise": random.normal(size=rows).astype(np.float32),
        "churn": np.where(signal + random.logistic(size=rows) > 0, "yes", "no").tolist(),
        "spend": signal + random.normal(size=rows),
    }


def customers_for(label, rows, seed=0, finite=False):
    """Return `customers` with one label, called y: churn, spend, a count of visits, or one of three tiers."""
    columns = customers(rows, seed)
    if finite:
        columns["income"][np.isinf(columns["income"])] = np.nan
    churn, spend = columns.pop("churn"), columns.pop("spend")
    tier = np.array(["bronze", "silver", "gold"])[np.digitize(spend, [-1, 1])].tolist()
    return columns | {"y": {"churn": churn, "spend": spend, "visits": np.exp(spend / 3).round(), "tier": tier}[label]}


def payments(rows, day=0):
    """Return a day's payments as columns. About 0.2% are fraud, which is the class that sorts first."""
    random = np.random.default_rng(day)
    amount, hour, shop = (
        random.lognormal(3, 1, rows).round(2),
        random.integers(0, 24, rows),
        random.integers(0, 9, rows),
    )
    risk = 2 * np.log(amount) + 2.5 * (hour < 4) + 2 * (shop == 3) + random.logistic(size=rows)
    return {
        "payment_id": [f"{day:03}{row:07}" for row in range(rows)],
        "amount": amount,
        "hour": hour,
        "shop": [f"shop {code}" for code in shop],
        "outcome": np.where(risk > 15.4, "fraud", "ok").tolist(),
    }


def write_csv(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        cells = [values.tolist() if isinstance(values, np.ndarray) else values for values in columns.values()]
        writer.writerows(zip(*cells, strict=True))
    return path


def read_table(*paths, where=None, **options):
    return Table.in_memory(list_files(map(str, paths)), ReadSettings(options=ReadOptions(**options)), read_where(where))


def all_rows(table):
    return table.read(BatchRequest(start=0, stop=table.schema.rows))


def plain(rows):
    """Return columns as lists, with None for missing values. A sparse row is a list of index and value."""
    return {name: _as_list(column) for name, column in rows.columns.items()}


def _as_list(column):
    if isinstance(column, TextColumn):
        return [None if code < 0 else column.levels[code] for code in column.codes]
    if isinstance(column, NumberColumn):
        return [None if np.isnan(value) else value for value in column.values.tolist()]
    entries = list(zip(column.indices.tolist(), column.values.tolist(), strict=True))
    return [entries[start:stop] for start, stop in pairwise(column.offsets)]


def write_libsvm(path, labels, matrix, first_index=1):
    with path.open("w") as file:
        for label, row in zip(labels.tolist(), matrix.tolist(), strict=True):
            print(label, *(f"{n}:{value}" for n, value in enumerate(row, first_index) if value), file=file)
    return path


def table_of(columns):
    """Return a table of these columns, in which arrays are numbers and lists are categories."""
    if isinstance(columns, Table):
        return columns
    built = {}
    for name, values in columns.items():
        if isinstance(values, np.ndarray):
            built[name] = NumberColumn(values=values.astype(float))
        else:
            levels = list(dict.fromkeys(value for value in values if value is not None))
            positions = positions_of(levels)
            codes = [positions.get(value, -1) for value in values]
            built[name] = TextColumn(codes=np.array(codes, np.int32), levels=levels)
    count = len(next(iter(built.values())))
    infos = [
        ColumnInfo(
            name=name, kind="numeric" if column.type == "number" else "categorical", missing=column.count_missing()
        )
        for name, column in built.items()
    ]
    return Table(Schema(rows=count, columns=infos), [count], lambda _: Rows(count=count, columns=built))


def fit(columns, label="y", *, learner="gbt", validation=None, start=None, **params):
    """Train in this process, and return the model and the report."""
    of_job = {name: params.pop(name) for name in TrainingSpec.model_fields if name in params}
    spec = TrainingSpec(learner=learner, label=label, params=params, **of_job)
    return train_locally(spec, table_of(columns), validation and table_of(validation), start)


def held_out_folds(columns, **params):
    """Return each row's fold from 0, or -1 if it is not held out, as a job with these settings reports them."""
    table = table_of(columns)
    report = fit(table, held_out_predictions=True, n_estimators=1, max_depth=1, **params)[1]
    listed = report.held_out_predictions.columns
    folds = np.full(table.schema.rows, -1)
    folds[listed["row"].values.astype(int) - 1] = listed["fold"].values - 1
    return folds


def queries(count, seed=0):
    """Return columns of `count` queries, whose rows are side by side, with relevances y from 0 to 3."""
    random = np.random.default_rng(seed)
    ids = np.repeat(np.arange(count), random.integers(1, 25, count))
    a, b = random.normal(size=(2, len(ids)))
    merit = a + a * b + random.normal(size=count)[ids] + 0.5 * random.normal(size=len(ids))
    return {"query": [f"q{one}" for one in ids], "a": a, "b": b, "y": np.digitize(merit, [0, 1, 2]) * 1.0}


def reviews(rows, seed=0, words="abcdefghijklmnop", space=" ", length=8):
    """Return texts of random words, and a y that says whether the first word is followed by the second."""
    random = np.random.default_rng(seed)
    drawn = random.integers(0, len(words), (rows, length))
    drawn[::3, 2:4] = 0, 1
    y = ((drawn[:, :-1] == 0) & (drawn[:, 1:] == 1)).any(axis=1) * 1.0
    return {"review": [space.join(words[code] for code in row) for row in drawn], "x": random.normal(size=rows), "y": y}


def columns_of(x, y=None):
    return {f"x{n}": values for n, values in enumerate(x.T)} | ({} if y is None else {"y": y})


def predict(model, columns):
    """Return a regression's values, the second of two classes' probabilities, or those of all of more classes."""
    scores = Scorer(model).score(all_rows(table_of(columns)))
    if scores.probabilities is None:
        return scores.predictions
    return scores.probabilities[:, 1] if len(model.task.classes) == 2 else scores.probabilities


def write_days(folder, files=24, rows=150):
    """Write a folder of `customers_for("churn")` in CSV files of about this many rows, and return it."""
    folder.mkdir(parents=True)
    for day in range(files):
        write_csv(folder / f"{day:02}.csv", customers_for("churn", rows + 7 * (day % 5), seed=day, finite=True))
    return folder
