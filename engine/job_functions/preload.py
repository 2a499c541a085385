"""Imports everything that a job may need, so that a waiting job process can start any job at once."""

from importlib import import_module

from shamrun.engine.circuits import INSTRUMENTS

for _module in ("train_and_evaluate", "preflight", "analysis"):
    import_module(f"{__package__}.{_module}")
for _instrument in INSTRUMENTS.values():
    _instrument.run_function()
