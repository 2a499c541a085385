"""Jobs: how one is described, submitted and run. This package does not know what a job does."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
