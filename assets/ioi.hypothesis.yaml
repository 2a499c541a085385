# GPT-2 small's circuit for indirect object identification, with the heads of Wang et al. (2022).
# As in that paper, the embeddings and the MLPs are kept, which means that they are not scrubbed.
task: ioi
threshold: 0.8
nodes:
  name_movers: {components: [L9H9, L9H6, L10H0], at: end, features: [io, subject, order]}
  backup_name_movers:
    components: [L9H0, L9H7, L10H1, L10H2, L10H6, L10H10, L11H2, L11H9]
    at: end
    features: [io, subject, order]
  negative_name_movers: {components: [L10H7, L11H10], at: end, features: [io, subject, order]}
  subject_inhibition: {components: [L7H3, L7H9, L8H6, L8H10], at: end, features: [subject, order]}
  induction: {components: [L5H5, L5H8, L5H9, L6H9], at: s2, features: [subject, order]}
  duplicate_token: {components: [L0H1, L0H10, L3H0], at: s2, features: [subject, order]}
  previous_token: {components: [L2H2, L4H11], at: s1+1, features: [subject, order]}
edges:
  - name_movers -> output
  - backup_name_movers -> output
  - negative_name_movers -> output
  - name_movers -> backup_name_movers
  - name_movers -> negative_name_movers
  - subject_inhibition -> name_movers
  - subject_inhibition -> backup_name_movers
  - subject_inhibition -> negative_name_movers
  - induction -> subject_inhibition
  - duplicate_token -> subject_inhibition
  - previous_token -> induction
