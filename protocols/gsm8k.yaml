# Does a reward for the right number improve Qwen2.5-1.5B-Instruct on GSM8K?
#
# This has NOT been run on a real GPU. It fits a simulated 16 GB GPU, and its baselines are guesses.
# `shamrun check` loads the datasets, and measures the memory and the time on your GPU.
format: 1
estimand: effect of GRPO with the verifiable reward on GSM8K test pass@1
model: {name: Qwen/Qwen2.5-1.5B-Instruct}
seeds: [0, 1, 2, 3]
training:
  task: &gsm8k
    dataset: openai/gsm8k
    config: main
    prompt: "{question}\nWork step by step, and put the final number in \\boxed{}."
    answer_pattern: "#### (.+)"
    grader: boxed
  drop_overlap: true
  steps: 200
  learning_rate: 2e-5
  prompts_per_step: 8
  group_size: 8
  kl_coefficient: 0.01
  lora: {rank: 16}
runs:
  - {id: main, reward: verifiable}
  - {id: placebo_shuffled_reward, reward: shuffled}
  - {id: placebo_format_reward, reward: format}
outcomes:
  - {id: target, task: *gsm8k, baseline: 0.7}
  # Law questions need no arithmetic, so training should not help. A small model has room to improve on them.
  - id: negative_control
    baseline: 0.42
    task:
      dataset: cais/mmlu
      config: professional_law
      prompt: "{question}\n{choices}\nAnswer with the letter alone."
      choices: choices
      grader: choice
decoding: {temperature: 0, max_tokens: 512, batch_size: 128}
design: {checkpoints: [0, 25, 50, 100, 140, 170, 200], onset: 50}
power: {gain: 0.1}
