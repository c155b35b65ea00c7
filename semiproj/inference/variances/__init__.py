"""The variance of anything that is a smooth function of fitted means and slopes.

A `linearisation` says how some quantities move with the rows, and a `combination` mixes those.
`by_model` gives its variance and degrees of freedom, under the model or by the `sandwich`.
`influence` adds the variance that the `residuals` of a corrected mean show.
"""
