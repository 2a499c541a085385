"""The documents that ``--json`` prints. Users' scripts read them, so their field names never change.

A model reads the engine's object attribute by attribute. Where the engine uses another name, the field has
that name as its ``validation_alias``. A rename in the engine is then an error here, and not a silent change.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
