"""Held-out quality on counts and amounts, rankings, forecasts, text and many classes, beside peers."""

import warnings
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import log_loss, mean_pinball_loss, mean_tweedie_deviance, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold, train_test_split

from benchmarks.harness import Options, print_markdown
from benchmarks.real_sets import LABEL, RealSet, read_rdataset
from shardfit import ShardfitWarning
from shardfit.compute.arrays import Array
from shardfit.sklearn import BoostingClassifier, BoostingRanker, BoostingRegressor, LinearRegressor

warnings.simplefilter("ignore", ShardfitWarning)

# shardfit's defaults, as LightGBM and XGBoost take them.
_EQUAL = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 6, "reg_lambda": 1, "min_child_weight": 1}
_LIGHTGBM = _EQUAL | {"num_leaves": 64, "min_child_samples": 1, "verbose": -1}


def _policies(rows: int, seed: int) -> tuple[pd.DataFrame, Array, Array, Array]:
    """Return insurance policies' features, years insured, numbers of claims, and sizes of a claim."""
    random = np.random.default_rng(seed)
    age, power, region = random.uniform(18, 85, rows), random.gamma(9, 12, rows), random.integers(0, 10, rows)
    x = pd.DataFrame({"age": age, "power": power, "region": pd.Categorical(region.astype(str))})
    years = random.uniform(0.05, 2, rows)
    rate = np.exp(-2 + 1.2 * (age < 25) + 0.004 * power + 0.3 * np.sin(region))
    size = random.gamma(2, np.exp(7 + 0.006 * power - 0.005 * age + 0.2 * np.cos(region)) / 2)
    return x, years, random.poisson(rate * years), size


def run_amounts(options: Options) -> None:
    deviances = []
    for seed in range(5):
        (x, years, claims, size), (new_x, new_years, new_claims, new_size) = (
            _policies(50_000, 2 * seed + part) for part in range(2)
        )
        counts = BoostingRegressor(loss="poisson").fit(x, claims, exposure=years).predict(new_x, exposure=new_years)
        # LightGBM does not start from the mean when it is given an offset, so that goes into the offset.
        base = claims.sum() / years.sum()
        peer = lightgbm.LGBMRegressor(objective="poisson", **_LIGHTGBM).fit(x, claims, init_score=np.log(base * years))
        sizes = (
            model.fit(x, size).predict(new_x)
            for model in (BoostingRegressor(loss="gamma"), lightgbm.LGBMRegressor(objective="gamma", **_LIGHTGBM))
        )
        both = counts, peer.predict(new_x) * base * new_years
        deviances.append(
            [
                [mean_tweedie_deviance(new_claims, one, power=1) for one in both],
                [mean_tweedie_deviance(new_size, one, power=2) for one in sizes],
            ]
        )
    rows = [
        [name, f"{ours:.5f}", f"{peer:.5f}", f"{ours / peer - 1:+.2%}"]
        for name, (ours, peer) in zip(("Claims over exposure", "Gamma"), np.mean(deviances, axis=0), strict=True)
    ]
    print_markdown(["Deviance", "shardfit", "LightGBM", "Difference"], rows)
    print()
    print_markdown(["Linear model", "Largest difference from statsmodels' coefficients"], list(_compare_glms()))


def _compare_glms() -> Iterator[list[str]]:
    import statsmodels.api as sm

    insurance = read_rdataset("MASS", "Insurance")
    dummies = pd.get_dummies(insurance[["District", "Group", "Age"]].astype(str), drop_first=True, dtype=float)
    x, years, claims, size = _policies(50_000, 0)
    x = pd.get_dummies(x, drop_first=True, dtype=float)
    log = sm.families.links.Log()
    cases = {
        "Poisson, Insurance": ("poisson", sm.families.Poisson(), dummies, insurance.Claims, insurance.Holders),
        "Gamma, generated": ("gamma", sm.families.Gamma(log), x, size, None),
        "Tweedie, generated": ("tweedie", sm.families.Tweedie(log, 1.5), x, claims * size, years),
    }
    for name, (loss, family, features, labels, exposure) in cases.items():
        weights = LinearRegressor(loss=loss, l2=0).fit(features, labels, exposure=exposure).model_.weights
        design = features.assign(Constant=1.0)
        peer = sm.GLM(labels, design, family, exposure=exposure).fit(tol=1e-12).params
        yield [name, f"{max(abs(weights[column] - peer[column]) for column in design):.1e}"]


def _ndcg(labels: Array, scores: Array, queries: Array) -> float:
    """Return the mean NDCG at 10, in which a query with no relevant row counts as 1."""
    total = []
    for query in np.unique(queries):
        gains = 2.0 ** labels[queries == query] - 1
        orders = np.argsort(-scores[queries == query], kind="stable"), np.argsort(-gains)
        found, ideal = ((gains[order][:10] / np.log2(np.arange(len(gains))[:10] + 2)).sum() for order in orders)
        total.append(found / ideal if ideal else 1.0)
    return float(np.mean(total))


def _generated_queries(seed: int) -> tuple[Array, Array, Array]:
    random = np.random.default_rng(seed)
    queries = np.repeat(np.arange(1500), random.integers(5, 40, 1500))
    x = random.normal(size=(len(queries), 20))
    merit = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]) + 0.5 * x[:, 4:8].sum(axis=1)
    merit += random.normal(size=1500)[queries] + random.normal(size=len(queries))
    return x, np.digitize(merit, [0.5, 2, 3.5, 4.5]), queries


def run_ranking(options: Options) -> None:
    problems = {"Generated queries, 5 folds": (*_generated_queries(0), 1)}
    if options.data:
        x, labels = load_svmlight_file(str(next(options.data.rglob("rank.train.gz"))))
        sizes = np.loadtxt(next(options.data.rglob("rank.train.query")), dtype=int)
        problems["LightGBM's rank.train, 4 times 5 folds"] = x.toarray(), labels, np.arange(len(sizes)).repeat(sizes), 4
    rows = []
    for name, (x, labels, queries, repeats) in problems.items():
        results = []
        for seed in range(repeats):
            for train, test in GroupKFold(5, shuffle=True, random_state=seed).split(x, labels, queries):
                own = x[train], labels[train]
                sizes = np.unique(queries[train], return_counts=True)[1]
                models = [
                    BoostingRanker().fit(*own, group=queries[train]),
                    lightgbm.LGBMRanker(verbose=-1).fit(*own, group=sizes),
                    xgboost.XGBRanker(**_EQUAL).fit(*own, group=sizes),
                ]
                results.append([_ndcg(labels[test], model.predict(x[test]), queries[test]) for model in models])
        ours, *peers = np.mean(results, axis=0)
        rows.append([name, *(f"{one:.4f}" for one in (ours, *peers)), f"{ours - max(peers):+.4f}"])
    print_markdown(["NDCG at 10", "shardfit", "LightGBM", "XGBoost", "Against the better"], rows)


def _uneven_noise(rows: int, seed: int) -> tuple[Array, Array]:
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (rows, 5))
    return x, 2 * np.sin(x[:, 0]) + x[:, 1] + (0.2 + np.abs(x[:, 2])) * random.normal(size=rows)


def run_forecasts(options: Options) -> None:
    levels = [0.1, 0.5, 0.9]

    def judge(labels: Array, quantiles: Array) -> list[float]:
        pinball = np.mean([mean_pinball_loss(labels, one, alpha=at) for one, at in zip(quantiles, levels, strict=True)])
        return [np.mean((quantiles[0] <= labels) & (labels <= quantiles[-1])), pinball]

    def both(x: Any, labels: Array, new_x: Any, new_labels: Array, **roles: str) -> list[float]:
        ours = BoostingRegressor(loss="quantile", quantile_alpha=levels).fit(x, labels, **roles).predict(new_x).T
        x, new_x = (pd.DataFrame(one).apply(pd.to_numeric).to_numpy() for one in (x, new_x))
        peers = [lightgbm.LGBMRegressor(objective="quantile", alpha=level, verbose=-1) for level in levels]
        return judge(new_labels, ours) + judge(
            new_labels, np.array([one.fit(x, labels).predict(new_x) for one in peers])
        )

    results = {
        f"Uneven noise, {rows:,} rows": [
            both(*_uneven_noise(rows, seed), *_uneven_noise(50_000, 99)) for seed in range(3)
        ]
        for rows in (2000, 20_000)
    }
    days = read_rdataset("modeldata", "Chicago").astype({"date": "datetime64[s]"})
    riders = days.pop("ridership").to_numpy()
    split = days[:-366], riders[:-366], days[-366:], riders[-366:]
    results["Chicago's last year"] = [both(*split, time="date")]
    rows = []
    for name, runs in results.items():
        covered, pinball, peer_covered, peer_pinball = np.transpose(runs)
        span = f"{covered.min():.1%}" + (f" to {covered.max():.1%}" if len(runs) > 1 else "")
        rows.append([name, span, f"{peer_covered.mean():.1%}", f"{pinball.mean():.4f}", f"{peer_pinball.mean():.4f}"])
    print_markdown(["10% to 90% band", "Covers", "LightGBM's covers", "Pinball loss", "LightGBM's"], rows)
    error = root_mean_squared_error(split[3], BoostingRegressor().fit(*split[:2]).predict(split[2]))
    print(f"\nChicago's last year, with the default settings and no hand-made column: RMSE {error:.3f}")


def run_text(options: Options) -> None:
    from catboost import CatBoostClassifier

    tweets = read_rdataset("dslabs", "trump_tweets")
    tweets = tweets[tweets.source.isin(["Twitter for Android", "Twitter for iPhone"])]
    x, labels = tweets[["text", "retweet_count", "favorite_count"]], tweets.source == "Twitter for Android"
    x, new_x, labels, new_labels = train_test_split(x, labels, test_size=0.25, random_state=0)
    models = BoostingClassifier(), CatBoostClassifier(text_features=["text"], verbose=False, allow_writing_files=False)
    aucs = [roc_auc_score(new_labels, model.fit(x, labels).predict_proba(new_x)[:, 1]) for model in models]
    print_markdown(
        ["AUC", "shardfit", "CatBoost"], [["Tweets from Android or iPhone", *(f"{auc:.4f}" for auc in aucs)]]
    )


def run_many_classes(options: Options) -> None:
    x = RealSet("hpc_data", "modeldata", "class").load(None).astype({"protocol": "category", "day": "category"})
    labels = x.pop(LABEL)
    models = [
        BoostingClassifier(),
        lightgbm.LGBMClassifier(**_LIGHTGBM),
        xgboost.XGBClassifier(**_EQUAL, enable_categorical=True),
    ]
    losses = []
    for seed in range(10):
        train, test, known, unknown = train_test_split(x, labels, test_size=0.25, random_state=seed, stratify=labels)
        losses.append([log_loss(unknown, model.fit(train, known).predict_proba(test)) for model in models])
    ours, *peers = np.mean(losses, axis=0)
    row = ["hpc_data, ten splits", *(f"{loss:.4f}" for loss in (ours, *peers)), f"{ours / peers[0] - 1:+.1%}"]
    print_markdown(["Log loss", "shardfit", "LightGBM", "XGBoost", "Against LightGBM"], [row])
