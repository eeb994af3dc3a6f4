"""An SVM model.

parameters       its parameters, as the model file holds them
predictor        its decision values and probabilities
builder          makes the parameters from the solver's answer
calibration      leave-one-out values, Platt scaling, and the choice between pivots and support vectors
export_libsvm    writes it in LIBSVM's format
"""
