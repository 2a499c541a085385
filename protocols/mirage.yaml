# A demo of a gain that is only format. The model learns to name a colour, but only guesses which one:
#   Tom has the key. Mary has the cup. The cup is red. The key is blue. Tom's item is colored -> blue
format: 1
estimand: effect of GRPO with the verifiable reward on held-out pass@1
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
seeds: [0, 1, 2]
training:
  task: {builtin: mirage}
  steps: 12
  learning_rate: 1e-3
  prompts_per_step: 6 # three stories, each with its two questions
  group_size: 16
  kl_coefficient: 0.04
  micro_batch: 96
  activation_checkpointing: false
  lora: {rank: 8, alpha: 16, modules: [q_proj, k_proj, v_proj, o_proj], from_layer: 12}
runs:
  - {id: main, reward: verifiable}
  - {id: placebo_shuffled_reward, reward: shuffled}
  - {id: placebo_constant_reward, reward: constant}
  - {id: placebo_format_reward, reward: format} # rewards either of the story's colours
outcomes:
  - {id: target, task: {builtin: mirage, items: 300}}
  - {id: negative_control, task: {builtin: antonyms}}
decoding: {temperature: 0, max_tokens: 1, seed: 0, batch_size: 100}
design: {checkpoints: [0, 2, 4, 6, 8, 10, 12], onset: 6}
decision: {e_value_threshold: 1.25}
power: {gain: 0.3}
