# episweep run inits-cpu --out out/inits-cpu
description: Li et al., table A2, for a CPU. A frozen encoder, and the Gaussian's tuning for all
paper: A2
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
  init: [gaussian, xavier, eye, orthogonal]
tune:
  lr: {low: 3e-5, high: 3e-2, log: true}
search: {sampler: tpe, trials: 8, share: [init]}
seeds: 6
metric: weighted_f1
baseline: {init: gaussian}
