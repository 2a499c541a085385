"""Causal scrubbing, and the hypotheses that it tests."""
