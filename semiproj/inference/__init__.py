"""From a `Fit` to figures with errors.

Imports go up this list, and never down:

    variances       the influence of each row, and the variance that follows from it
    distributions   fitted distributions, whose means have such influences
    parameters      theta: its errors, intervals and tests
    estimates       means, quantiles, effects and predictions, read from distributions
"""
