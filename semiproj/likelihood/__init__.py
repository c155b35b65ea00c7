"""The model on plain arrays: no labels, data frames or formulas.

Imports go up this list, and never down:

    problem     the data as a table of samples by atoms, and how its rows were drawn
    optimize    what a likelihood must give, and how it is climbed to a `Fit`
    table       rows by nodes under a sum of terms, with or without priors
    empirical   the paper's likelihoods
    remainder   the penalised model of the default estimates, and random sites

The vector `z` holds the nuisance parameters and then the slopes.
"""
