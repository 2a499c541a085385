"""TRL's settings for a run. Each one that can touch a score is set here, and recorded."""

from pathlib import Path
from typing import Any

from trl import GRPOConfig

from shamrun.engine.protocol.schema import Training


def scoring_settings(training: Training) -> dict[str, Any]:
    assert training.micro_batch is not None
    passes = training.completions_per_step // training.micro_batch
    return {
        "max_steps": training.steps,
        "learning_rate": training.learning_rate,
        "lr_scheduler_type": training.schedule,
        "warmup_steps": 0,
        "optim": "adamw_torch_fused",
        "adam_beta1": 0.9,
        "adam_beta2": 0.999,
        "adam_epsilon": 1e-8,
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "per_device_train_batch_size": training.micro_batch,
        "gradient_accumulation_steps": passes,
        # Each step samples afresh, so no checkpoint can fall inside a buffer of old rollouts.
        "steps_per_generation": passes,
        "num_iterations": 1,
        "num_generations": training.group_size,
        "shuffle_dataset": False,
        "max_completion_length": training.max_tokens,
        "temperature": training.temperature,
        "top_p": 1.0,
        "top_k": 0,
        "min_p": None,
        "repetition_penalty": 1.0,
        "beta": training.kl_coefficient,
        "use_bias_correction_kl": True,
        "loss_type": "dapo",
        "epsilon": 0.2,
        "importance_sampling_level": "token",
        "scale_rewards": "group",
        "multi_objective_aggregation": "sum_then_normalize",
        "mask_truncated_completions": False,
        "top_entropy_quantile": 1.0,
        "entropy_coef": 0.0,
        "disable_dropout": True,
        "activation_checkpointing": training.activation_checkpointing,
        # No autocast: the loss sees the model in its own dtype, exactly as sampling and evals do.
        "bf16": False,
        "fp16": False,
        "cast_lm_head_to_fp32": False,
        "use_vllm": False,
    }


def grpo_config(training: Training, seed: int, on_cpu: bool, folder: Path) -> GRPOConfig:
    return GRPOConfig(
        **scoring_settings(training),
        output_dir=str(folder),
        seed=seed,
        use_cpu=on_cpu,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
