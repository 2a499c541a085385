# An audit of checkpoints that were trained elsewhere. Replace each TODO, then run `shamrun check STUDY`.
format: 1
estimand: effect of the reward on held-out pass@1

model:
  name: $model

seeds: $seeds

# How the checkpoints were trained. shamrun trains the placebos in the same way, so these must be right.
training:
  # A task looks like this: {file: train.jsonl, prompt: "{question}", answer: answer, grader: numeric}
  task: TODO your training data
  # rewards: [rewards.py:correct] # your reward functions, if the reward was not just the grader
  steps: $steps
  learning_rate: $learning_rate
  schedule: $schedule
  group_size: TODO the completions per prompt, which TRL calls num_generations
  prompts_per_step: TODO the completions per optimizer step, divided by group_size
  kl_coefficient: $kl_coefficient
  $weights

runs:
  - {id: main, checkpoints: $pattern}
$others  - {id: placebo_shuffled_reward, reward: shuffled}
  - {id: placebo_format_reward, reward: format}

# target is what should have improved. `shamrun check` suggests a negative control that suits the model.
outcomes:
  - id: target
    task: TODO your test data, in the same form as the training task
  - {id: negative_control, task: {builtin: antonyms}}

decoding:
  max_tokens: TODO the longest answer in tokens, which TRL calls max_completion_length

design:
  checkpoints: $checkpoints
