"""Loss scaling, which keeps the small gradients of float16 from rounding to zero."""

import torch

_START = 2.0**16
_LARGEST = 2.0**24
_STEPS_TO_GROW = 50


class LossScale:
    """The factor by which a run's loss is multiplied. It is 1 unless the model is in float16.

    After an overflow, torch's own ``GradScaler`` skips the step. Here the step's gradient is computed again
    with a lower factor, so every arm takes all of its steps, and the factor need not be saved.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.is_used = dtype == torch.float16
        self.factor = _START if self.is_used else 1.0
        self._good_steps = 0

    def lower(self) -> bool:
        """After an overflow. Return whether there is a lower factor to try."""
        if self.factor <= 1:
            return False
        self.factor, self._good_steps = self.factor / 4, 0
        return True

    def note_good_step(self) -> None:
        self._good_steps += 1
        if self.is_used and self._good_steps % _STEPS_TO_GROW == 0:
            self.factor = min(2 * self.factor, _LARGEST)
