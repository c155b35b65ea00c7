"""The empirical likelihood on plain arrays: no labels, data frames or formulas."""
