"""Loads what the runs of one seed share: the model, the items, and vLLM if it samples the rollouts."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback

from shamrun.engine.core import Progress, UserError
from shamrun.engine.grading import Scorer
from shamrun.engine.model import VllmEngine, look_up, move_to_device, read_network, share_weights
from shamrun.engine.protocol import Training
from shamrun.engine.study import Study
from shamrun.engine.training.passes import PassPlanner
from shamrun.engine.training.reward_function import RewardFunction
from shamrun.engine.training.settings import grpo_config, scoring_settings
from shamrun.engine.training.trainer import SharedPromptTrainer


class TrainingSetup:
    """A model that is ready for training, from which a trainer is made for each arm of a seed."""

    def __init__(self, study: Study, seed: int, arms: int, progress: Progress) -> None:
        training = study.protocol.training
        assert training.max_tokens is not None
        self._study, self._seed, self._held = study, seed, ExitStack()
        self.pretrained = pretrained = look_up(study)
        self.items = study.items(study.pinned.training_items)
        self.prompts, of_items = pretrained.encoder.prepare(self.items, training.max_tokens)
        network = read_network(study, pretrained)
        self.engine = self._start_engine(arms, progress) if study.pinned.backend == "vllm" else None
        if self.engine and training.weights == "lora":
            share_weights(network, self.engine.model)
        self.model = move_to_device(network, pretrained)
        self.trained = self.model.trainable(training, seed)
        self.planner = PassPlanner.for_model(self.model, training, self.engine.slots if self.engine else 1)
        self.invariants = pretrained.invariants | self.model.invariants | of_items
        self.invariants |= {
            f"trainer.{name}": str(value) for name, value in scoring_settings(training).items()
        }
        self.invariants |= training.lora.recorded("lora") if training.weights == "lora" else {}
        self.invariants |= {f"source of {file}": study.pinned.code[file] for file in training.files}
        self.invariants |= self.engine.invariants if self.engine else {}

    def _start_engine(self, arms: int, progress: Progress) -> VllmEngine:
        return self._held.enter_context(VllmEngine(self._study, self.pretrained, progress, arms))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def reward_function(self, arm: str) -> RewardFunction:
        """An arm's reward. Each has its own processes, so arms share no state in the user's functions."""
        protocol, scorer = self._study.protocol, self._held.enter_context(Scorer(self._study, self._seed))
        return RewardFunction(
            self.pretrained.encoder, scorer, self.items, protocol.rewards[arm], protocol.training, self._seed
        )

    def trainer(
        self,
        order: Sequence[int],
        reward_function: RewardFunction,
        callback: TrainerCallback,
        folder: Path,
        **settings: Any,
    ) -> SharedPromptTrainer:
        """``order`` lists the items of every step. All trainers must be made before one of them begins."""
        training = self._study.protocol.training
        return self.trainer_for(
            training, self.planner, self.engine, order, reward_function.reward, callback, folder, **settings
        )

    def trainer_for(
        self,
        training: Training,
        planner: PassPlanner,
        engine: VllmEngine | None,
        order: Sequence[int],
        reward: Callable[..., list[float]],
        callback: TrainerCallback,
        folder: Path,
        **settings: Any,
    ) -> SharedPromptTrainer:
        """A trainer with other settings than the protocol's."""
        on_cpu = self.model.network.device.type == "cpu"
        settings["trust_remote_code"] = self._study.protocol.model.remote_code
        try:
            trainer = SharedPromptTrainer(
                self.model,
                lambda numbers: [self.prompts[int(number)] for number in numbers],
                planner,
                engine,
                model=self.trained,
                reward_funcs=reward,
                args=grpo_config(training, self._seed, on_cpu, folder, **settings),
                train_dataset=Dataset.from_dict({"prompt": [*map(str, order)], "item": order}),
                callbacks=[callback],
            )
        except (ValueError, RuntimeError) as error:
            if type(error) not in (ValueError, RuntimeError):  # such as running out of memory
                raise
            raise UserError(f"TRL refuses these settings of training: {error}") from error
        trainer.remove_callback(PrinterCallback)
        return trainer
