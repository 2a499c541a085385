"""Computes the grades and rewards of a study's completions. Code that can hang runs in another process."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
