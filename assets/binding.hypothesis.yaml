# A plausible hypothesis that fails, of how SmolLM2-135M answers the binding demo after training. It has the
# eight heads with the largest patching effects at main/0 step 45. It says that the first four find the sentence
# about the queried object, and that the last four copy the name from it. docs/hypotheses.md explains the result.
task: binding
threshold: 0.8
nodes:
  finders: {components: [L17H4, L17H0, L19H1, L20H1], features: [slot]}
  name_movers: {components: [L23H0, L23H1, L23H7, L29H1], at: end, features: [answer, slot]}
edges:
  - finders -> name_movers
  - name_movers -> output
