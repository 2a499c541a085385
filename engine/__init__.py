"""Everything that shamrun does, with no user interface. ``load``, ``judge`` and ``grade`` are its API.

Each package lists its own API in ``__init__.pyi``, and imports a name only when it is first used. So
``from shamrun import engine`` costs nothing, and ``engine.verdict.judge`` imports pandas only when that line
runs. Commands and the workbench use this form to start quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # see __init__.pyi
