"""Utilities for all other packages: errors, ids, text, files, locks, the Hugging Face Hub and the GPU."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
