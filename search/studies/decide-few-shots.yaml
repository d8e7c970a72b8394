# episweep run decide-few-shots --out out/decide-few-shots
description: As decide-methods, at 5 and 10 shots. Li et al., table 4, for a CPU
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
  shots: [5, 10]
tune:
  lr: {low: 3e-5, high: 3e-2, log: true}
search: {trials: 4, finalists: 2}  # so few shots have few validation rows
seeds: 2
metric: weighted_f1
baseline: {method: prompt}
decide: {margin: 0.02, most: 30}
