# episweep run geometry-cpu --out out/geometry-cpu
description: Li et al., table 5, for a CPU. A frozen encoder
paper: 5
datasets:
  emotion: {preset: emotion, clean: true, fixed: {epochs: 20}}
  goemotions: {preset: goemotions, clean: true, fixed: {epochs: 10}}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  score_epochs: false
  shots: 100
compare:
  method: [prompt, tara_tml]
tune:
  lr: {low: 3e-5, high: 3e-2, log: true}
search: {sampler: tpe, trials: 8}
seeds: 6
metric: weighted_f1
report: [mean_cosine, singular_median, singular_variance, singular_skewness]
baseline: {method: prompt}
