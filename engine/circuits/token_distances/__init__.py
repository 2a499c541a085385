"""How far the base model and a checkpoint differ at each token of their stored completions."""
