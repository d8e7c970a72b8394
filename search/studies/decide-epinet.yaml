# episweep run decide-epinet --out out/decide-epinet
description: Does either form of the epinet help, and at which index size? Kubík et al., table 1, for a CPU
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
  index_size: [1, 10, 30, 100]
tune:
  lr: [3e-4, 1e-3, 3e-3]
search: {tune_on: accuracy, repeats: 8}   # NLL would pick a model that has not learnt
seeds: 2
metric: joint_nll                  # the paper's measure. Tables add NLL and accuracy
baseline: {method: mlp}
decide: {margin: 0.2, most: 30}
