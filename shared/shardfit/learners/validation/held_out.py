"""What a job does with its held-out predictions: calibrate the model, choose its threshold, and list them."""

import numpy as np

from shardfit.learners.margins import MarginScorer
from shardfit.learners.parameters import Predictor
from shardfit.learners.plan import Plan
from shardfit.learners.report import Report
from shardfit.learners.validation.calibration import (
    CalibratedPredictor,
    calibrate_classes,
    calibrate_quantiles,
    choose_threshold,
)
from shardfit.learners.validation.folds import NO_FOLD
from shardfit.learners.validation.predictions import RowPredictions, find_learnable, share_predicted
from shardfit.messages.jobs import Metrics
from shardfit.messages.rows import Column, NumberColumn, Rows, TextColumn


def use_predictions(plan: Plan, predictor: Predictor, predictions: RowPredictions, report: Report) -> None:
    """Put in the report what the plan asks of the predictions. If that changes the model, measure it again."""
    held_out = predictions.take(predictions.folds != NO_FOLD)
    scorer = adjust_model(plan, predictor, held_out, report)
    if plan.adjusts_model:
        report.folds = [Metrics(validation=own) for own in scorer.measure_folds(predictions, plan.folds)]
        validation = {} if plan.folds else scorer.measure_fold(predictions, 0)
        report.metrics = Metrics(train=scorer.measure_fold(predictions, NO_FOLD), validation=validation)
        if (share := share_predicted(plan, "train")) < 1:
            report.notes.append(f"That, and the final metrics, used a sample of about {share:.1%} of the rows.")
    if plan.keeps_predictions:
        report.held_out_predictions = tabulate(scorer, held_out)


def adjust_model(plan: Plan, predictor: Predictor, held_out: RowPredictions, report: Report) -> MarginScorer:
    """Put in the report any calibration and threshold that the plan asks for. Return a scorer that applies them."""
    task = plan.task
    if plan.params.get("calibrate"):
        if task.classes:
            report.calibration = calibrate_classes(held_out.take(find_learnable(plan, held_out)), predictor.link)
        else:
            report.calibration = calibrate_quantiles(held_out, task.quantiles or [plan.params["quantile_alpha"]])
        predictor = CalibratedPredictor(predictor, report.calibration, task)
    scorer = MarginScorer(predictor, task, plan.threshold)
    if metric := plan.params.get("tune_threshold"):
        probabilities = scorer.score_margins(scorer.calibrated(held_out.by_margin)).probabilities
        assert probabilities is not None
        report.threshold = choose_threshold(probabilities[:, 1], held_out.targets, held_out.weights, metric)
        scorer.threshold = report.threshold
    if uses := ["calibrated the model"] * bool(report.calibration) + ["chose its threshold"] * bool(report.threshold):
        report.notes.append(f"The held-out rows {' and '.join(uses)}, so their metrics flatter it a little.")
    return scorer


def tabulate(scorer: MarginScorer, held_out: RowPredictions) -> Rows:
    """Return the table that users get: each row's number and fold from 1, its label, and what `predict` writes."""
    task = scorer.task
    held_out = held_out.take(held_out.row_ids.argsort())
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
