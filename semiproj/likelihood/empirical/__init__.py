"""The paper's likelihoods. `kinds` holds what they share.

dual          an exponential tilt on a few samples, with `bartlett` and `firth` to correct it
multipliers   any other weight function
quadrature    an exponential tilt beside covariates, with `absorption` for a wide factor
censoring     the same for a censored response
"""
