"""Mediation analysis, which moves activations between the base model and a trained one."""
