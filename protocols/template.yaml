# What will be run, and what will count as success. As it stands, this runs on a CPU.
#
# `shamrun check STUDY` tries it. The first `shamrun run STUDY` freezes it. After that an edit is
# an amendment, and one made once results exist marks the verdict as not pre-registered.
format: 1

# The effect that you mean to measure, in your own words.
estimand: effect of GRPO with the verifiable reward on held-out pass@1

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct # on the Hugging Face Hub, or a folder
  dtype: auto # bfloat16 on a GPU that has it, else float32

# Every arm runs once at each seed. One seed can never be promoted, and two have little power.
seeds: [0, 1, 2]

# All arms share these settings, the starting weights and the prompt order.
training:
  # A built-in task, or your own, as in
  #   task: {file: train.jsonl, prompt: "{question}", answer: answer, grader: numeric}
  #   rewards: [rewards.py:correct]
  task: {builtin: binding}
  steps: 45
  learning_rate: 5e-4
  prompts_per_step: 9
  group_size: 16 # completions for each prompt
  kl_coefficient: 0.04
  micro_batch: 144 # completions in each backward pass; leave it out to choose from the free memory
  activation_checkpointing: false # true saves memory and costs time
  lora:
    rank: 8
    modules: [q_proj, k_proj, v_proj, o_proj]
    from_layer: 12

# main gets the real reward. Every other arm is a placebo that main has to beat.
runs:
  - {id: main, reward: verifiable}
  - {id: placebo_random_reward, reward: shuffled} # the real rewards, dealt out anew within each group
  - {id: placebo_constant_reward, reward: constant} # the machinery with no signal at all
  - {id: placebo_format_reward, reward: format} # any admissible answer, right or wrong

# target is what should improve. Every other outcome is a negative control, which should not.
# A control needs a baseline between 15% and 85%. Choose it before you see any result.
outcomes:
  - {id: target, task: {builtin: binding, items: 300}}
  - {id: negative_control, task: {builtin: antonyms}}

# How every eval generates. For k answers an item, set a temperature above 0 and `samples: k`.
decoding:
  temperature: 0
  max_tokens: 1
  seed: 0

design:
  checkpoints: [0, 5, 10, 15, 22, 30, 38, 45] # at least 4, from 0 to the last step
  onset: 15 # where you expect the effect to appear

decision:
  e_value_threshold: 1.25 # how strong a hidden confounder the result must survive

# `shamrun check STUDY` gives the chance of promotion at this gain, and the cheapest way to raise it.
power:
  gain: 0.4 # 40 points, which this easy task does give; most studies hope for less

# Analyses to run after the verdict, on main and a placebo. They can be added later at no cost.
# circuits:
#   patch: {prompts: 24}
#   mediate: {items: 48}
