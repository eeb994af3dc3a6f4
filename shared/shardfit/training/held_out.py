"""What a job does with its held-out predictions: calibrate the model, choose its threshold, and list them."""

from dataclasses import replace

import numpy as np

from shardfit.learners.model import Model
from shardfit.learners.parameters import Parameters
from shardfit.learners.plan import Plan
from shardfit.learners.registry import find_learner
from shardfit.learners.report import Report
from shardfit.learners.scorer import Scorer
from shardfit.learners.validation.calibration import calibrate_classes, calibrate_quantiles, choose_threshold
from shardfit.learners.validation.folds import NO_FOLD
from shardfit.learners.validation.predictions import RowPredictions, share_predicted
from shardfit.messages.jobs import Metrics
from shardfit.messages.rows import Column, NumberColumn, Rows, TextColumn


def use_predictions(plan: Plan, parameters: Parameters, predictions: RowPredictions, report: Report) -> None:
    """Put in the report what the plan asks of the predictions. If that changes the model, measure it again."""
    held_out = predictions.take(predictions.folds != NO_FOLD)
    model = Model(plan.learner, plan.params, plan.task, parameters)
    if plan.params.get("calibrate"):
        if plan.task.classes:
            link = find_learner(plan.learner).predictor(parameters, plan.task).link
            report.calibration = calibrate_classes(held_out, link)
        else:
            report.calibration = calibrate_quantiles(held_out, plan.task.quantiles or [plan.params["quantile_alpha"]])
        model = replace(model, calibration=report.calibration)
    if metric := plan.params.get("tune_threshold"):
        scorer = Scorer(model)
        probabilities = scorer.score_margins(scorer.calibrated(held_out.by_margin)).probabilities
        assert probabilities is not None
        report.threshold = choose_threshold(probabilities[:, 1], held_out.targets, held_out.weights, metric)
        model = replace(model, params=model.params | {"threshold": report.threshold})
    scorer = Scorer(model)
    if plan.adjusts_model:
        _measure_again(plan, scorer, predictions, report)
    if plan.keeps_predictions:
        report.held_out_predictions = _tabulate(scorer, held_out.take(held_out.row_ids.argsort()))


def _measure_again(plan: Plan, scorer: Scorer, predictions: RowPredictions, report: Report) -> None:
    def measure(fold: int) -> dict[str, float]:
        rows = predictions.take(predictions.folds == fold)
        return scorer.measure(scorer.calibrated(rows.by_margin), rows.targets, rows.weights) if len(rows.folds) else {}

    report.folds = [Metrics(validation=measure(fold)) for fold in range(plan.folds)]
    report.metrics = Metrics(train=measure(NO_FOLD), validation={} if plan.folds else measure(0))
    uses = ["calibrated the model"] * bool(report.calibration) + ["chose its threshold"] * bool(report.threshold)
    report.notes.append(f"The held-out rows {' and '.join(uses)}, so their metrics flatter it a little.")
    if (share := share_predicted(plan, "train")) < 1:
        report.notes.append(f"That, and the final metrics, used a sample of about {share:.1%} of the rows.")


def _tabulate(scorer: Scorer, held_out: RowPredictions) -> Rows:
    """Return the table that users get: each row's number and fold from 1, its label, and what `predict` writes."""
    task = scorer.task
    scores = scorer.score_margins(scorer.calibrated(held_out.by_margin))
    columns: dict[str, Column] = {
        "row": NumberColumn(values=held_out.row_ids + 1.0),
        "fold": NumberColumn(values=held_out.folds + 1.0),
    }
    for name, values in (("label", held_out.targets), ("prediction", scores.predictions)):
        columns[name] = (
            TextColumn(codes=values.astype(np.int32), levels=task.classes)
            if task.classes
            else NumberColumn(values=values)
        )
    by_title = {f"q_{level}": margins for level, margins in zip(task.quantiles, scores.margins, strict=False)}
    if scores.probabilities is not None:
        by_title = {f"p_{name}": own for name, own in zip(task.classes, scores.probabilities.T, strict=True)}
    elif task.classes:
        suffixes = [f"_{name}" for name in task.classes] if task.margins > 1 else [""]
        by_title = {f"decision{suffix}": own for suffix, own in zip(suffixes, scores.margins, strict=True)}
    columns |= {title: NumberColumn(values=values.copy()) for title, values in by_title.items()}
    return Rows(count=len(held_out.folds), columns=columns)
