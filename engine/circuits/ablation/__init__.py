"""Ablation of the trained update: keeps or removes a part of what training changed, and scores the rest."""
