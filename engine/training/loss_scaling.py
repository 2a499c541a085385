"""Loss scaling, which keeps the small gradients of float16 from rounding to zero."""

import torch

_INITIAL_FACTOR = 2.0**16
_MAX_FACTOR = 2.0**24
_GROWTH_INTERVAL = 50
"""The factor is doubled after this many steps without an overflow."""


class LossScale:
    """The factor by which a run's loss is multiplied. It is 1 unless the model is in float16.

    After an overflow, torch's own ``GradScaler`` skips the step. Here the step's gradient is computed again
    with a lower factor, so every arm takes all of its steps, and the factor need not be saved.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.is_enabled = dtype == torch.float16
        self.factor = _INITIAL_FACTOR if self.is_enabled else 1.0
        self._steps_without_overflow = 0

    def try_lower(self) -> bool:
        """Lower the factor after an overflow. Return false if it is already at its minimum."""
        if self.factor <= 1:
            return False
        self.factor /= 4
        self._steps_without_overflow = 0
        return True

    def record_success(self) -> None:
        """Count a step without an overflow, and double the factor at intervals."""
        self._steps_without_overflow += 1
        if self.is_enabled and self._steps_without_overflow % _GROWTH_INTERVAL == 0:
            self.factor = min(2 * self.factor, _MAX_FACTOR)
