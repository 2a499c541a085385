"""Trains GRPO runs, with the real reward or a placebo."""

from importlib import import_module

import lazy_loader

# Rollouts never go through TRL's own vLLM code, whose import would cost every job several seconds.
vars(import_module("trl.import_utils"))["is_vllm_available"] = lambda min_version=None: False

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
