# episweep run ablation-cpu --out out/ablation-cpu
description: Li et al., table 6, for a CPU. A frozen encoder, and the full loss's tuning for all
paper: 6
datasets:
  emotion: {preset: emotion, clean: true, fixed: {epochs: 20}}
  goemotions: {preset: goemotions, clean: true, fixed: {epochs: 10}}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  score_epochs: false
  method: tara_tml
  shots: 100
compare:
  without: [[], [orth], [ratio], [l2], [metric], [orth, ratio, l2]]
tune:
  lr: {low: 3e-5, high: 3e-2, log: true}
search: {sampler: tpe, trials: 8, share: [without]}
seeds: 6
metric: weighted_f1
baseline: {without: []}
