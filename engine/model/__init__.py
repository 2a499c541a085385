"""Loads a language model and generates from it, for training, evals and circuits. Only jobs import torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
