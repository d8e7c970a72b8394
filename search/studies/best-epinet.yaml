# episweep run best-epinet --out out/best-epinet
description: The projected epinet's prior scale, on 4,000 reviews. Runs on a CPU
data: {preset: csfd, limit: 4000, split: [0.6, 0.15, 0.25]}
fixed:
  encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  train: head
  shots: all
  epochs: 5
  score_epochs: false
compare:
  method: [mlp, epinet]
  index_size: [10, 30]
  prior_scale: [1, 2, 3]
tune:
  lr: [3e-4, 1e-3, 3e-3]
search: {tune_on: accuracy}        # NLL would pick a model that has not learnt
seeds: 6
metric: nll                        # never joint NLL alone, which mere noise lowers
report: [joint_nll, accuracy]
baseline: {method: mlp}
