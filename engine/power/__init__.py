"""Simulated studies: how often the decision rule is wrong, and the power of a planned design."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
