# episweep run methods-cpu --out out/methods-cpu
description: Li et al., table 4, for a CPU. A frozen encoder and the template as typed
paper: 4
datasets:
  emotion: {preset: emotion, clean: true, fixed: {epochs: 20}}
  goemotions: {preset: goemotions, clean: true, fixed: {epochs: 10}}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  score_epochs: false
compare:
  method: [prompt, proxy_nca, context_calibration, tml, tara, tara_tml]
  shots: [5, 10, 50, 100]
tune:
  lr: {low: 3e-5, high: 3e-2, log: true}
search: {sampler: tpe, trials: 8}
seeds: 6
metric: weighted_f1
baseline: {method: prompt}
