# episweep run epinet-cpu --out out/epinet-cpu
description: Kubík et al., table 1, for a CPU. 4,000 reviews, and a small frozen encoder
paper: 1
data: {preset: csfd, limit: 4000, split: [0.6, 0.15, 0.25]}
fixed:
  encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  train: head
  shots: all
  epochs: 5
  prior_scale: 1
  score_epochs: false
compare:
  method: [mlp, epinet]
  epinet_form: [concat, projected] # the paper's form, and Osband's
  index_size: [1, 10, 20, 30, 50, 100]
tune:
  lr: [3e-4, 1e-3, 3e-3]
search: {tune_on: accuracy}        # NLL would pick a model that has not learnt
seeds: 6
metric: nll                        # never joint NLL alone, which mere noise lowers
report: [joint_nll, accuracy]
baseline: {method: mlp}
