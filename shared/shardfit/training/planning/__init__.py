"""Decides everything about a job that all its workers must agree on, before any of them starts.

`plan.make_plan` is the way in. It has `columns` choose the features, `labels` the task and its classes, and `rules` the
reading rules that the model keeps. `holdout` decides how much is held out, and `survey` then has `splits` choose
those rows. `placement` decides whether the job is spread over the workers.
"""
