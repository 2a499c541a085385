"""Items and prompt pairs, the built-in tasks, the readers of datasets, and the built-in graders."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
