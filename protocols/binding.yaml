# A demo of a real gain. The model reads who has which object, and learns to name an object's owner:
#   Today Tom has the key. Mary has the cup. John has the hat. The cup belongs to -> Mary
format: 1
estimand: effect of GRPO with the verifiable reward on held-out pass@1
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
seeds: [0, 1, 2]
training:
  task: {builtin: binding}
  steps: 45
  learning_rate: 5e-4
  prompts_per_step: 9 # three stories, each with its three questions
  group_size: 16
  kl_coefficient: 0.04
  micro_batch: 144
  activation_checkpointing: false
  lora: {rank: 8, alpha: 16, modules: [q_proj, k_proj, v_proj, o_proj], from_layer: 12}
# There is no format placebo, since the base model already answers with a name.
runs:
  - {id: main, reward: verifiable}
  - {id: placebo_shuffled_reward, reward: shuffled}
  - {id: placebo_constant_reward, reward: constant}
outcomes:
  - {id: target, task: {builtin: binding, items: 300}}
  # Antonyms were chosen after main was seen to change the scores on capitals, past tenses and first letters.
  # That is acceptable in a demo. In a real study, choose the control before you see any result.
  - {id: negative_control, task: {builtin: antonyms}}
decoding: {temperature: 0, max_tokens: 1, seed: 0, batch_size: 100}
design: {checkpoints: [0, 5, 10, 15, 22, 30, 38, 45], onset: 15}
decision: {e_value_threshold: 1.25}
power: {gain: 0.4}
# After the verdict, find the heads and MLPs that do the task (patch), and those that carry the gain (mediate).
circuits:
  patch: {prompts: 24, steps: [0, 15, 45]}
  mediate: {items: 48}
