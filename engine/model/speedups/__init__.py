"""Optimisations that give the same results as the plain code, within rounding."""
