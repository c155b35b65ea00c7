"""Density estimates: the paper's projection and its MISE curve, the log-series and the kernel."""
