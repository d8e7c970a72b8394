# episweep run forms-cpu --out out/forms-cpu
description: The forms of TARA's head, on a frozen encoder
datasets:
  emotion: {preset: emotion, clean: true, fixed: {epochs: 20}}
  goemotions: {preset: goemotions, clean: true, fixed: {epochs: 10}}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  score_epochs: false
  method: tara
  shots: 50
compare:
  tara_form: [paper, product, residual, residual_product]
tune:
  lr: {low: 3e-5, high: 3e-2, log: true}
search: {sampler: tpe, trials: 8}
seeds: 6
metric: weighted_f1
baseline: {tara_form: paper}
