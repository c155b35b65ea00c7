"""Theta and the coefficients: their errors, intervals and tests.

`coefficients`, `wald` and `theta` need no refit. `hypotheses`, `anova` and `profile` refit under a
restriction, and `resampling` on random labels. `goodness` tests the tilt, and `sites` the random
terms. Each test gives a `hypothesis_test`.
"""
