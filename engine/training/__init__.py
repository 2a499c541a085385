"""GRPO runs, with the real reward or a placebo."""
