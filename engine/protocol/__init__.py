"""The protocol: its schema, how it is read, and how it is frozen and amended."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
