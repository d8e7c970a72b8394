# episweep run active-epinet --out out/active-epinet
description: Does an epinet's uncertainty choose better rows than its margin does? Runs on a CPU
data:                              # banking_data/ of github.com/PolyAI-LDN/task-specific-datasets
  train: data/extra/banking77/train.csv
  test: data/extra/banking77/test.csv
fixed:
  encoder: sentence-transformers/all-mpnet-base-v2
  method: epinet
  on_top_of: prototype
  epochs: 5
  eval_indices: 50
  score_epochs: false
  shots: 0
  pool_size: 4000
  acquire_labels: 385              # 5 a class
  validation: full
compare:
  acquire: [margin, random, diverse_margin, bald, variance]
tune:
  prior_scale: [0.5, 2, 4]
seeds: 2
metric: accuracy
baseline: {acquire: margin}
search: {repeats: 6}
decide: {margin: 0.01, most: 25}
keep_models: false
