"""Reads the trained weights of a checkpoint."""

from shamrun.engine.circuits.models import ModelRef
from shamrun.engine.core import UserError
from shamrun.engine.model import Weights, adapters
from shamrun.engine.study import BASE_WEIGHTS_HASH


def read_trained_weights(model_ref: ModelRef) -> Weights | None:
    """The checkpoint's adapter or its full weights, or ``None`` if it is the base model."""
    if model_ref.adapter is None or model_ref.adapter_hash == BASE_WEIGHTS_HASH:
        return None
    weights = adapters.read_checkpoint(model_ref.adapter, model_ref.adapter_hash)
    if weights is None:
        raise UserError(
            f"The checkpoint in {model_ref.adapter} was pruned, or is damaged. Choose another step."
        )
    return weights
