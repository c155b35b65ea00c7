"""Density estimates from the fitted masses."""
