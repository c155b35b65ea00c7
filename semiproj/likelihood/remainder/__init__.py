"""The penalised model.

Its parts pair `shapes` of the response with `covariates` or random `sites`, whose priors a `mixed`
model scales. A `layout` of parts is fitted as a `remainder`. `assembly` decides which parts a
design gets, with the evidence from `screening`.
"""
