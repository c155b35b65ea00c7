"""The empirical likelihood on plain arrays: no labels, data frames or formulas.

A `Problem` holds the data, a `Likelihood` gives a value, score and curvature, and `solve` turns the
two into a `Fit`. The vector `z` holds the nuisance parameters and then the slopes.
"""
