"""Writes a report on a study or a scores file, as HTML or Markdown with figures."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
