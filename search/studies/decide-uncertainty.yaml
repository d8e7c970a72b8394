# episweep run decide-uncertainty --out out/decide-uncertainty
description: Does the index size matter for telling unknown classes, or for knowing when to abstain? Runs on a CPU
data:                              # data/ of github.com/clinc/oos-eval
  file: data/extra/clinc150/data_full.json
  unknown: [oos]
fixed:
  encoder: sentence-transformers/all-mpnet-base-v2
  on_top_of: prototype
  shots: 5
  epochs: 5
  eval_indices: 50
  score_epochs: false
  validation: 1000
compare:
  method: [prototype, epinet]
  index_size: [1, 10, 30, 100]
tune:
  prior_scale: [0.5, 2]
seeds: 2
metric: ood_auroc                  # by the epinet's epistemic uncertainty, and by prototype's highest logit
report: [aurc, accuracy]
baseline: {method: prototype}
search: {repeats: 6}
decide: {margin: 0.01, most: 25}
keep_models: false
