"""The SVM's numerical methods.

cholesky      chooses the factor's pivots
ipm_rows      the shards' side of the interior-point method, with its equations
ipm_newton    the aggregator's side, which solves the Newton system
linalg        Gram matrices and triangular solves that are the same in every process
"""
