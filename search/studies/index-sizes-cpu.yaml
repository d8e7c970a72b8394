# episweep run index-sizes-cpu --out out/index-sizes-cpu
description: The epinet's index sizes on Emotion and GoEmotions, at 50 shots on a frozen encoder
datasets:
  emotion: {preset: emotion, clean: true}
  goemotions: {preset: goemotions, clean: true, fixed: {epochs: 10}}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  pooling: mask
  shots: 50
  validation: 270
  score_epochs: false
compare:
  method: [mlp, epinet]
  index_size: [1, 10, 20, 30, 50, 100]
tune:
  lr: [3e-4, 1e-3, 3e-3]
search: {tune_on: accuracy}        # NLL would pick a model that has not learnt
seeds: 6
metric: nll                        # never joint NLL alone, which mere noise lowers
report: [joint_nll, accuracy]
baseline: {method: mlp}
