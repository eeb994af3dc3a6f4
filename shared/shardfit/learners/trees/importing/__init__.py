"""Reads the models of other libraries as ensembles, which predict as their makers do.

- `formats`: tells what a file is, and refuses by name what cannot be imported.
- `xgboost`, `lightgbm`: each library's trees, objectives, categories and rules for missing values.
- `builder`: lays those out as a model.
- `ubjson`: XGBoost's binary form of JSON.
"""
