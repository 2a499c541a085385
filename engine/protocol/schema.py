"""The protocol's fields. Each description is shown to users, in errors and in the reference.

Arms of one seed share everything but the reward by construction: an arm has no other setting.
"""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from shamrun.engine.core import TARGET, RunId, join_names
from shamrun.engine.power import FLIP_RATE, MOST_FLIPS, PLACEBO_SEED_SD, SEED_SD
from shamrun.engine.protocol.arms import PLACEBOS, REWARD_KINDS, Reward
from shamrun.engine.protocol.section import OneOrMore, Section, Seed, Verbatim
from shamrun.engine.protocol.task import Task, file_of, is_function, source_of
from shamrun.engine.protocol.trl import Trl
from shamrun.engine.tasks import MOST_PAIRS, PairTask
from shamrun.engine.verdict import DEFAULT_THRESHOLD

FORMAT = 1
PatchMethod = Literal["denoise", "noise", "zero", "mean", "resample"]
Backend = Literal["transformers", "vllm"]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$", max_length=64)]
_Sorted = AfterValidator(lambda values: tuple(sorted(values)))
GRADER = "grader"
"""Stands for the task's own grader among the rewards."""


class ModelSettings(Section):
    name: str = Field(
        min_length=1,
        description="A model on the Hugging Face Hub, or a folder, absolute or relative to the study.",
        examples=["HuggingFaceTB/SmolLM2-135M-Instruct"],
    )
    revision: str | None = Field(None, description="A branch, tag or commit. The freeze pins the commit.")
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto",
        description=(
            "The weights' type. For LoRA on a GPU, `auto` is bfloat16, or float16 on a GPU that lacks it. "
            "Otherwise it is float32."
        ),
    )
    backend: Literal["auto", "transformers", "vllm"] = Field(
        "auto", description="What generates. `auto` is vLLM where it can run and is estimated to be faster."
    )
    remote_code: bool = Field(False, description="Run the Python code that comes with the model.")
    chat_options: dict[str, str] = Field(
        default_factory=dict,
        description="Variables for its chat template.",
        examples=["{enable_thinking: false}"],
    )


class Lora(Section):
    rank: int = Field(8, ge=1, le=1024, description="The adapter's rank.")
    alpha: int | None = Field(None, ge=1, description="The adapter's scale. By default twice the rank.")
    modules: Annotated[tuple[str, ...], OneOrMore, _Sorted] = Field(
        (), description="The linear layers to adapt, such as `[q_proj, v_proj]`. By default all of them."
    )
    from_layer: int = Field(0, ge=0, description="The first block to adapt, counted from 0.")

    @model_validator(mode="after")
    def _defaults(self) -> Self:
        self._default("alpha", 2 * self.rank)
        return self


class RewardSettings(Section):
    function: str = Field(
        description=(
            "A reward function written for TRL or verl, as `FILE.py:NAME` or `installed.module:NAME`; or "
            "`grader`, the task's own."
        ),
        examples=["rewards.py:correct"],
    )
    weight: float = Field(1.0, description="What its values are multiplied by.")
    optional: bool = Field(False, description="`None` from it means that it does not apply, and is no fault.")
    arguments: dict[str, JsonValue] | None = Field(
        None,
        description="Its own keyword arguments. A factory is called with them, and returns the function.",
        examples=["{max_completion_len: 512, soft_punish_cache: 64}"],
    )
    may_be_constant: bool = Field(
        False, description="Go on even if it takes the answer and gives right and wrong rollouts one value."
    )

    @property
    def name(self) -> str:
        """What logs and charts call it."""
        given = ", ".join(f"{name}={value!r}" for name, value in (self.arguments or {}).items())
        return f"{self.function}({given})" if given else self.function


_Rewards = Annotated[
    tuple[
        Annotated[RewardSettings, BeforeValidator(lambda v: {"function": v} if isinstance(v, str) else v)],
        ...,
    ],
    OneOrMore,
]


class Training(Section):
    task: Task = Field(description="What to train on.", examples=["{builtin: binding}"])
    drop_overlap: bool = Field(
        False, description="Leave out what an outcome asks too, which is otherwise refused."
    )
    rewards: _Rewards = Field(
        (RewardSettings(function=GRADER),),
        min_length=1,
        max_length=20,
        description="Main's reward is their weighted sum. By default the task's grader alone.",
        examples=["[rewards.py:correct, {function: rewards.py:tidy, weight: 0.2}]"],
    )
    steps: int = Field(ge=1, le=100_000, description="Optimizer steps in each run.", examples=[45])
    learning_rate: float = Field(gt=0, le=1, description="The starting learning rate.", examples=["5e-4"])
    schedule: Literal["linear", "cosine", "constant"] = Field(
        "linear", description="How the learning rate decays."
    )
    prompts_per_step: int = Field(8, ge=1, le=1024, description="Prompts in each step.")
    group_size: int = Field(8, ge=2, le=1024, description="Completions sampled for each prompt.")
    kl_coefficient: float = Field(0.04, ge=0, description="The weight of the KL penalty to the base model.")
    temperature: float = Field(1.0, gt=0, description="The temperature of rollouts.")
    max_tokens: int | None = Field(
        None, ge=1, le=65_536, description="The longest rollout. By default `decoding.max_tokens`."
    )
    micro_batch: int | None = Field(
        None,
        ge=1,
        description=(
            "The most completions in a backward pass. By default as many as fit in a GPU's free memory, and "
            "one group on a CPU."
        ),
    )
    activation_checkpointing: bool = Field(
        True, description="Recompute activations to save memory. A GPU does so only for a pass that needs it."
    )
    weights: Literal["lora", "full"] = Field(
        "lora", description="Train an adapter, or every weight in float32."
    )
    lora: Lora = Field(default_factory=Lora, description="The adapter that is trained.")
    trl: Trl = Field(
        default_factory=Trl,
        description="Other settings of TRL's `GRPOConfig`.",
        examples=["{loss_type: dr_grpo}"],
    )
    report_to: Annotated[
        tuple[Literal["tensorboard", "wandb", "mlflow", "trackio", "comet_ml"], ...], OneOrMore
    ] = Field((), description="Trackers that TRL also logs to. By default none.")

    @property
    def calls_functions(self) -> bool:
        """Whether the grader or a reward is a function of the user's."""
        return any(map(is_function, (self.task.grader, *(reward.function for reward in self.rewards))))

    @property
    def files(self) -> list[str]:
        """Those of the user's own functions."""
        functions = (self.task.grader or "", *(reward.function for reward in self.rewards))
        return sorted({*filter(None, map(file_of, functions))})

    @property
    def sources(self) -> list[str]:
        """The files and the installed modules that hold its functions."""
        functions = (self.task.grader, *(reward.function for reward in self.rewards))
        return sorted({*filter(None, map(source_of, functions))})

    @property
    def is_loss_additive(self) -> bool:
        """Whether a completion's part of the loss is the same whatever else is in its backward pass."""
        return not (
            self.trl.loss_type == "bnpo" or self.trl.top_entropy_quantile < 1 or self.trl.entropy_coef
        )

    @property
    def completions_per_step(self) -> int:
        return self.prompts_per_step * self.group_size

    @property
    def nominal_micro_batch(self) -> int:
        """The size of a backward pass on a CPU, and for a loss whose value depends on that size."""
        return self.micro_batch or self.group_size

    @model_validator(mode="after")
    def _defaults(self) -> Self:
        self.task.default_to("train")
        return self


class Arm(Section):
    id: Name = Field(description="The arm's name. `main` is the real training.", examples=["main"])
    reward: Reward = Field(
        description="`verifiable` for main; "
        f"{join_names((f'`{name}`' for name in PLACEBOS), 9, 'or')} for a placebo.",
        examples=["shuffled"],
    )


class OutcomeSettings(Section):
    id: Name = Field(description="`target`, or the name of a negative control.", examples=["target"])
    task: Task = Field(description="What to evaluate on.", examples=["{builtin: binding}"])
    baseline: float | None = Field(
        None, ge=0, le=1, description="The score that you expect at step 0, for power alone. By default 0.4."
    )
    steps: Annotated[tuple[Annotated[int, Field(ge=0)], ...], OneOrMore, _Sorted] | None = Field(
        None,
        description="For a control: checkpoints to evaluate besides the first and the last. "
        "They decide nothing.",
    )

    @model_validator(mode="after")
    def _defaults(self) -> Self:
        self.task.default_to("test")
        return self


class Decoding(Section):
    max_tokens: int = Field(ge=1, le=65_536, description="The longest answer.", examples=[256])
    temperature: float = Field(0.0, ge=0, description="0 is greedy.")
    top_p: float = Field(1.0, gt=0, le=1, description="Sample from this much of the probability.")
    top_k: int = Field(0, ge=0, description="Sample from this many tokens. 0 is all of them.")
    samples: int = Field(1, ge=1, le=1024, description="Answers for each item. Their scores are averaged.")
    seed: Seed = Field(0, description="The seed of sampling, the same for every checkpoint.")
    stop: Annotated[tuple[Verbatim, ...], OneOrMore] = Field(
        (),
        max_length=16,
        description="Texts that end an answer or a rollout, as where a base model starts a new question.",
        examples=['["\\nQuestion:"]'],
    )
    batch_size: int = Field(
        32,
        ge=1,
        le=4096,
        description="Answers that transformers generates at a time. vLLM sizes its own batches.",
    )


class GradingSettings(Section):
    timeout: float = Field(120.0, gt=0, le=86_400, description="Seconds for one call of your function.")
    max_faults: float = Field(
        0.02, ge=0, le=0.5, description="A job stops once a larger share of its answers could not be graded."
    )


class DesignSettings(Section):
    checkpoints: Annotated[tuple[Annotated[int, Field(ge=0)], ...], _Sorted] | None = Field(
        None,
        max_length=1000,
        description="The steps to evaluate, from 0 to the last. By default 9, evenly spaced.",
    )
    onset: int | None = Field(
        None, ge=1, description="Where the time series expects the effect. By default the middle checkpoint."
    )
    stop_early: bool = Field(
        False, description="Judge after each seed, in the order listed, and stop when the verdict is final."
    )


class DecisionSettings(Section):
    e_value_threshold: float = Field(
        DEFAULT_THRESHOLD, gt=1, le=1000, description="The E-value that gate (d) must exceed."
    )


class PowerSettings(Section):
    gain: float = Field(0.1, gt=0, le=1, description="The gain that you hope for. 0.1 is 10 points.")
    pilot: str | None = Field(
        None, description="A study or scores file to measure noise on. By default this study's own results."
    )
    flip_rate: float = Field(
        FLIP_RATE,
        ge=0,
        le=MOST_FLIPS,
        description=(
            "With no pilot: the share of items that training changes with no gain, at a 40% baseline."
        ),
    )
    seed_sd: float = Field(
        SEED_SD,
        ge=0,
        le=0.5,
        description="With no pilot: the SD of main's true gain between seeds. A control has half.",
    )
    placebo_seed_sd: float = Field(PLACEBO_SEED_SD, ge=0, le=0.5, description="The same for a placebo.")


_Steps = Annotated[tuple[Annotated[int, Field(ge=0)], ...], OneOrMore, _Sorted]
_Seeds = Annotated[tuple[Seed, ...], OneOrMore]


class PatchPlan(Section):
    task: PairTask | None = Field(
        None, description="The built-in pairs. By default those of the target's task."
    )
    pairs: str | None = Field(None, description="A pairs file instead, absolute or relative to the study.")
    prompts: int = Field(24, ge=2, le=MOST_PAIRS, description="How many pairs.")
    method: PatchMethod = Field("denoise", description="What a patched component is given.")
    steps: _Steps = Field((), description="The checkpoints to patch. By default the first and the last.")
    seeds: _Seeds = Field((), description="The seeds to patch. By default all of them.")


class MediatePlan(Section):
    outcome: Name = Field(TARGET, description="The outcome whose items are used.")
    items: int = Field(48, ge=4, le=MOST_PAIRS, description="How many, rounded up to whole clusters.")
    steps: _Steps = Field((), description="The checkpoints to mediate. By default the last.")
    seeds: _Seeds = Field((), description="The seeds to mediate. By default the first.")


class Circuits(Section):
    patch: PatchPlan | None = Field(None, description="Patch main and a placebo. `{}` takes the defaults.")
    mediate: MediatePlan | None = Field(
        None, description="Mediate main and a placebo. `{}` takes the defaults."
    )


class Protocol(Section):
    format: int = Field(description="The version of this schema.", examples=[FORMAT])
    estimand: str = Field(
        min_length=1,
        description="The effect that the study measures, in words.",
        examples=["effect of the verifiable reward on held-out pass@1"],
    )
    model: ModelSettings = Field(
        description="The model that every run starts from.",
        examples=["{name: HuggingFaceTB/SmolLM2-135M-Instruct}"],
    )
    seeds: tuple[Seed, ...] = Field(
        min_length=1, max_length=100, description="Every arm runs once at each seed.", examples=["[0, 1, 2]"]
    )
    training: Training = Field(
        description="The settings that all arms share.",
        examples=["{task: {builtin: binding}, steps: 45, learning_rate: 5e-4}"],
    )
    runs: tuple[Arm, ...] = Field(
        min_length=1,
        description="The arms: main and its placebos.",
        examples=["[{id: main, reward: verifiable}, {id: placebo, reward: shuffled}]"],
    )
    outcomes: tuple[OutcomeSettings, ...] = Field(
        min_length=1,
        max_length=50,
        description="The target and the negative controls.",
        examples=["[{id: target, task: {builtin: binding}}, {id: control, task: {builtin: antonyms}}]"],
    )
    decoding: Decoding = Field(description="How every eval generates.", examples=["{max_tokens: 256}"])
    grading: GradingSettings = Field(
        default_factory=GradingSettings, description="What to allow a grader or a reward."
    )
    design: DesignSettings = Field(default_factory=DesignSettings, description="When to evaluate.")
    decision: DecisionSettings = Field(
        default_factory=DecisionSettings, description="What counts as success."
    )
    invariants: dict[str, str] = Field(
        default_factory=dict,
        max_length=100,
        description="Whatever else you hold fixed, by name. Every run and eval records these.",
        examples=["{judge revision: 3f9a1c, judge seed: 0}"],
    )
    power: PowerSettings = Field(
        default_factory=PowerSettings, description="What the chance of promotion is worked out from."
    )
    circuits: Circuits = Field(
        default_factory=Circuits, description="Analyses to run after the verdict's jobs. They decide nothing."
    )

    @model_validator(mode="after")
    def _defaults(self) -> Self:
        if self.training.weights == "full" and self.model.dtype == "auto":
            object.__setattr__(self.model, "dtype", "float32")
        self.training._default("max_tokens", self.decoding.max_tokens)
        self.design._default(
            "checkpoints", tuple(sorted({round(self.training.steps * k / 8) for k in range(9)}))
        )
        if self.checkpoints:
            self.design._default("onset", self.checkpoints[len(self.checkpoints) // 2])
        return self

    @property
    def checkpoints(self) -> tuple[int, ...]:
        return self.design.checkpoints or ()

    @property
    def declared(self) -> dict[str, str]:
        """The user's own invariants, as a job records them."""
        return {f"declared.{name}": value for name, value in self.invariants.items()}

    @property
    def tasks(self) -> dict[str, Task]:
        """By outcome."""
        return {outcome.id: outcome.task for outcome in self.outcomes}

    @property
    def sources(self) -> list[str]:
        """The files and the installed modules that hold the study's graders and rewards."""
        graders = filter(None, (source_of(task.grader) for task in self.tasks.values()))
        return sorted({*self.training.sources, *graders})

    @property
    def rewards(self) -> dict[str, Reward]:
        return {arm.id: arm.reward for arm in self.runs}

    def steps_of(self, outcome: str) -> tuple[int, ...]:
        """The checkpoints at which an outcome is evaluated. The rule reads a control only at the two ends."""
        if outcome == TARGET:
            return self.checkpoints
        more = next(each.steps for each in self.outcomes if each.id == outcome) or ()
        return tuple(sorted({0, *more, self.training.steps}))

    def runs_once(self, arm: str) -> bool:
        """Whether an arm's weights cannot change, so that every seed would give the base model again."""
        trl, is_full = self.training.trl, self.training.weights == "full"
        has_other_losses = trl.entropy_coef or trl.router_aux_loss_coef or (is_full and trl.weight_decay)
        return REWARD_KINDS[self.rewards[arm]].is_constant and not has_other_losses

    @property
    def run_ids(self) -> list[RunId]:
        """All that may run, in their order: one seed's arms before the next seed's."""
        return [RunId(arm.id, seed) for seed in self.seeds for arm in self.runs]
