"""Tests, estimates and intervals.

Tests are refits under a restriction. Estimates are means under a `FittedDistribution`, whose
`Influence` gives their variances.
"""
