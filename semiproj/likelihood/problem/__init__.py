"""The data as the likelihoods see them.

`problem` is the table of samples by atoms, in the standard units of `coordinates`, and `known` is
what censoring leaves of it. `binning` and `nodes` make it smaller. `sampling` says how the rows
were drawn, and `small_sample` what that costs in degrees of freedom.
"""
