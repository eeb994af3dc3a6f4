"""Gradient boosting and random forests, grown from histograms.

Start with `aggregator/trainer.py`, whose docstring follows a job round by round. Then, in reading order:

  learner       the two learners, as the registry lists them
  settings      their settings; `foreign_settings` has advice for other libraries' names
  losses        one class for each loss of boosting: the one place to add another. `custom_losses` has the user's.
  steps         what the aggregator tells the shards in each round
  statistics    what the shards answer
  binning/      choosing bins from a sample, and putting rows in them
  worker/       the shard half: margins, gradients and histograms
  aggregator/   the update half: splits, leaves and the model
  kernels/      the numba loops of both halves
  fixed_point   gradients as integers, which add exactly
  sampling      the rows and features that each tree draws; `gradient_sampling` draws rows by their gradients
  model/        the saved trees, prediction and SHAP values
  export/       XGBoost, ONNX and text
  importing/    XGBoost's and LightGBM's models
"""
