"""Fitted distributions.

which rows    a `mixture` of the design's, with its `own_rows`, `positivity` and `thinning`
which masses  a `distribution` under some `pooling`, or the `empirical` one; `adaptive` chooses
corrected     `correction` makes a `translation` on `cells`, toward what was `observed`
one response  its `marginal`, with values as they are or as `measured`
"""
