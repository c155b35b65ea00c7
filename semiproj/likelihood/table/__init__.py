"""A log-linear model for a table of rows by nodes, which every regression and density here is.

`terms` gives its log-weights, `moments` their sums over the rows, and `table` its likelihood.
`penalty` adds normal priors, and chooses their variances. A `surrogate` keeps its steps long.
"""
