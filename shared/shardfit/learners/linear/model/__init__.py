"""A linear model.

weights            its parameters, as the model file holds them
initial_weights    its parameters before any learning
predictor          its margins for new rows
"""
