"""The rules that hold between a protocol's fields."""

from collections.abc import Iterator, Sequence

from shamrun.engine.core import MAIN, NOTHING, TARGET, join_names, pluralize
from shamrun.engine.protocol.arms import PLACEBOS, REAL, REWARD_KINDS
from shamrun.engine.protocol.document import Problem
from shamrun.engine.protocol.schema import GRADER, Protocol
from shamrun.engine.protocol.task import is_function
from shamrun.engine.verdict import FEWEST_SEEDS, MOST_SEEDS


def broken_rules(protocol: Protocol) -> list[Problem]:
    return [
        *_arms(protocol),
        *_outcomes(protocol),
        *_tasks(protocol),
        *_training(protocol),
        *_design(protocol),
        *_sampling(protocol),
        *_circuits(protocol),
    ]


def _arms(protocol: Protocol) -> Iterator[Problem]:
    for k in _repeats(protocol.seeds):
        yield Problem(
            ("seeds", k), f"Seed {protocol.seeds[k]} is listed twice, and would repeat a run. Change one."
        )
    if MAIN not in protocol.rewards:
        yield Problem(("runs",), f"No arm is named {MAIN}. Add `- {{id: {MAIN}, reward: verifiable}}`.")
    for k in _repeats([arm.id for arm in protocol.runs]):
        yield Problem(("runs", k, "id"), "Another arm has this name. Rename one.")
    twins = _repeats([arm.reward for arm in protocol.runs])
    for k, arm in enumerate(protocol.runs):
        if arm.id == NOTHING:
            yield Problem(("runs", k, "id"), f"The name {NOTHING} is reserved. Choose another.")
        if arm.id == MAIN and arm.reward != REAL:
            yield Problem(
                ("runs", k, "reward"), f"{MAIN} is the real training. Give it `reward: verifiable`."
            )
        elif arm.id != MAIN and arm.reward == REAL:
            advice = f"Use {join_names(PLACEBOS, 9, 'or')}."
            yield Problem(("runs", k, "reward"), f"Every arm but {MAIN} is a placebo. {advice}")
        elif arm.id != MAIN and k in twins:
            yield Problem(
                ("runs", k, "reward"), "Another arm has this reward, and would train the same. Remove one."
            )


def _outcomes(protocol: Protocol) -> Iterator[Problem]:
    names = [outcome.id for outcome in protocol.outcomes]
    if TARGET not in names:
        yield Problem(("outcomes",), f"No outcome is named {TARGET}. Give the trained task that id.")
    for k in _repeats(names):
        yield Problem(("outcomes", k, "id"), "Another outcome has this name. Rename one.")


def _tasks(protocol: Protocol) -> Iterator[Problem]:
    reads_parsing = any(REWARD_KINDS[reward].reads_parsing for reward in protocol.rewards.values())
    yield from protocol.training.task.problems(("training", "task"), reads_parsing)
    for k, outcome in enumerate(protocol.outcomes):
        yield from outcome.task.problems(("outcomes", k, "task"), outcome.id == TARGET)


def _training(protocol: Protocol) -> Iterator[Problem]:
    training, functions = protocol.training, [reward.function for reward in protocol.training.rewards]
    for k, function in enumerate(functions):
        if function != GRADER and not is_function(function):
            yield Problem(
                ("training", "rewards", k),
                f"Write it as FILE.py:NAME, as installed.module:NAME, or as {GRADER} for the task's own.",
            )
        elif function == GRADER and training.rewards[k].arguments is not None:
            yield Problem(("training", "rewards", k, "arguments"), "The grader takes none. Remove them.")
    for k in _repeats([reward.name for reward in training.rewards]):
        yield Problem(("training", "rewards", k), "This is listed twice. Keep one, and give it a weight.")
    if training.weights == "full" and "lora" in training.model_fields_set:
        yield Problem(("training", "lora"), "With full weights there is no adapter. Remove this.")
    if training.weights == "full" and protocol.model.dtype != "float32":
        yield Problem(
            ("model", "dtype"), "In 16 bits, small updates to full weights round to nothing. Use float32."
        )
    if (training.trl.top_p, training.trl.top_k) != (1, 0) and protocol.model.backend != "transformers":
        fault = "With top_p or top_k, vLLM's probabilities could not be checked against the trainer's."
        yield Problem(("training", "trl"), f"{fault} Set `backend: transformers` under model.")


def _design(protocol: Protocol) -> Iterator[Problem]:
    steps, checkpoints = protocol.training.steps, protocol.checkpoints
    here = ("design", "checkpoints")
    if 0 not in checkpoints:
        yield Problem(here, "Step 0, the baseline, is not listed. Add it.")
    if checkpoints and checkpoints[-1] != steps:
        fault = f"The last checkpoint is {checkpoints[-1]}, but training has {steps} steps."
        yield Problem(here, f"{fault} End the list at {steps}, or change training.steps.")
    for k in _repeats(checkpoints):
        yield Problem(here, f"Step {checkpoints[k]} is listed twice. Keep one.")
    if protocol.design.stop_early and not FEWEST_SEEDS <= len(protocol.seeds) <= MOST_SEEDS:
        fix = f"List from {FEWEST_SEEDS} to {MOST_SEEDS} seeds, or set it to false."
        yield Problem(
            ("design", "stop_early"),
            f"This does not work with {pluralize(len(protocol.seeds), 'seed')}. {fix}",
        )
    for k, outcome in enumerate(protocol.outcomes):
        if outcome.id == TARGET and outcome.steps is not None:
            yield Problem(
                ("outcomes", k, "steps"), "The target is evaluated at every checkpoint. Remove this."
            )
        elif strangers := [step for step in outcome.steps or () if step not in checkpoints]:
            fix = f"Choose among {join_names(checkpoints, 30)}."
            yield Problem(("outcomes", k, "steps"), f"Step {strangers[0]} is not a checkpoint. {fix}")
    if "onset" in protocol.design.model_fields_set and (protocol.design.onset or 0) > steps:
        yield Problem(("design", "onset"), f"This is after the last step. Choose a step from 1 to {steps}.")


def _sampling(protocol: Protocol) -> Iterator[Problem]:
    training, decoding = protocol.training, protocol.decoding
    if training.completions_per_step % (training.micro_batch or 1):
        fault = f"This must divide the {training.completions_per_step} completions of a step."
        yield Problem(("training", "micro_batch"), f"{fault} Use {training.group_size}, for example.")
    if decoding.temperature == 0 and decoding.samples > 1:
        fault = "At temperature 0 every sample is the same."
        yield Problem(("decoding", "samples"), f"{fault} Set a temperature above 0, or `samples: 1`.")


def _circuits(protocol: Protocol) -> Iterator[Problem]:
    patch, mediate = protocol.circuits.patch, protocol.circuits.mediate
    for name, plan in (("patch", patch), ("mediate", mediate)):
        for field, known in (("steps", protocol.checkpoints), ("seeds", protocol.seeds)):
            if strangers := [value for value in getattr(plan, field, ()) if value not in known]:
                fix = f"Choose among {join_names(known, 30)}."
                yield Problem(("circuits", name, field), f"{strangers[0]} is not one of the study's. {fix}")
    if patch and not (
        patch.task or patch.pairs or any(o.id == TARGET and o.task.builtin for o in protocol.outcomes)
    ):
        yield Problem(
            ("circuits", "patch"), "Your own task has no pairs of prompts. Give a file of them as `pairs`."
        )
    if patch and patch.task and patch.pairs:
        yield Problem(("circuits", "patch", "pairs"), "A task is given too. Keep one of the two.")
    if mediate and mediate.outcome not in [outcome.id for outcome in protocol.outcomes]:
        yield Problem(("circuits", "mediate", "outcome"), "No outcome has this name. Give one's id.")
    if mediate and 0 in mediate.steps:
        yield Problem(("circuits", "mediate", "steps"), "Step 0 is the base itself. Choose a later step.")


def _repeats(values: Sequence[object]) -> list[int]:
    return [k for k, value in enumerate(values) if value in values[:k]]
