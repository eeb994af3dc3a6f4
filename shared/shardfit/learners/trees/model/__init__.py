"""Trained trees.

ensemble          the trees as a model file holds them
features          what they split on, and how it is read from rows
terms             the words of free text that are features
predictor         scores and explains rows
predict_kernels   walks rows down the trees
shap              exact SHAP contributions
"""
