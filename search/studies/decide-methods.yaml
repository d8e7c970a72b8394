# episweep run decide-methods --out out/decide-methods
description: Does TARA beat a plain prompt on a frozen encoder? Li et al., table 4, for a CPU
paper: 4
datasets:
  emotion: {preset: emotion, clean: true, fixed: {epochs: 20}}
  goemotions: {preset: goemotions, clean: true, fixed: {epochs: 10}}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  score_epochs: false
compare:
  method: [prompt, tara, tara_tml]
  shots: [50, 100]
tune:
  lr: {low: 3e-5, high: 3e-2, log: true}
search: {trials: 6}
seeds: 2
metric: weighted_f1
report: [mean_cosine]
baseline: {method: prompt}
decide: {margin: 0.02, most: 30}
