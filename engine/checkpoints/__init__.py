"""Finds, reads, checks and merges checkpoint files, without torch. No pickle is ever loaded."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
