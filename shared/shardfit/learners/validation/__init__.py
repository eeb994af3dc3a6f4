"""Rows that a model has not learned from: which they are, its predictions of them, and what those correct.

keys          the numbers by which rows are grouped and ordered
folds         the rule that gives each row its fold
predictions   a finished model's predictions of a job's rows
calibration   correcting probabilities and quantiles, and choosing a threshold
"""
