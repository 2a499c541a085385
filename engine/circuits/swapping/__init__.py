"""Token swaps: the base model and a checkpoint write one answer together, each a part of its tokens."""
