"""The actions that commands and panes share: create, edit, check and start a study, and ask for analyses."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
