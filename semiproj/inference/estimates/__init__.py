"""Figures read from fitted distributions. Each is an `estimate`, which keeps its influence.

`functionals` are of one distribution. `effects`, `roc` and `markers` compare two. `rows` reads
those of many rows at once, and `scores` judges them. `bootstrap` resamples any figure.
"""
