"""Tests, intervals and estimates, built on refits and on weighted means."""
