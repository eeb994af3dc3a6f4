"""Scoring whole tables, in one process or as a job.

`inputs.py` reads files as a model needs them. `tables.py` turns their rows into a table of predictions, which
`writers.py` writes as CSV or Parquet. `evaluation.py` measures a model, and `protocol.py` has a scoring job's messages.
`held_out.py` writes the predictions that a training job kept. `curves.py` and `explanations.py` compute what the
dashboard draws, and `drift.py` compares rows with a model's training data.
"""
