"""The request for an ablation of the trained update, and its stored result."""

from typing import Literal

from pydantic import BaseModel, ConfigDict
from typing_extensions import override

from shamrun.engine.circuits.conditions.request import ConditionScores, ConditionsRequest
from shamrun.engine.core import hub
from shamrun.engine.study import Study

_OTHER_CONDITIONS = 18
"""About how many conditions are not about a single layer."""


class UpdatePart(BaseModel):
    """A part of the trained update."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["layer", "layers", "attention", "mlp", "outside", "ranks"]
    layers: tuple[int, ...] = ()
    rank: int = 0
    """For ``ranks``: how many singular directions of each matrix it has."""

    def __str__(self) -> str:
        if self.kind == "ranks":
            return "the top rank" if self.rank == 1 else f"the top {self.rank} ranks"
        if self.layers:
            first, last = self.layers[0], self.layers[-1]
            return f"layer {first}" if self.kind == "layer" else f"layers {first} to {last}"
        return {"attention": "attention", "mlp": "the MLPs", "outside": "the weights outside the layers"}[
            self.kind
        ]

    @property
    def only(self) -> str:
        """The name of the condition that keeps only this part."""
        return f"only {self}"

    @property
    def without(self) -> str:
        """The name of the condition that removes this part."""
        return f"without {self}"


class AblationResult(ConditionScores):
    """The scores with all and none of the update, and with and without each part."""

    parts: list[UpdatePart]


class AblationRequest(ConditionsRequest[AblationResult]):
    """A request to score a checkpoint with parts of its update kept or removed."""

    result_type = AblationResult

    @override
    def count_conditions(self, study: Study) -> int:
        config = hub.read_model_config(study.protocol.model.name, study.pinned.model_revision, study.home)
        config = config.get("text_config", config)
        layers: int = config.get("num_hidden_layers", config.get("n_layer", 0))
        training = study.protocol.training
        trained_layers = layers - (training.lora.from_layer if training.weights == "lora" else 0)
        return 2 * trained_layers + _OTHER_CONDITIONS
