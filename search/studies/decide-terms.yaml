# episweep run decide-terms --out out/decide-terms
description: Which loss terms matter? Li et al., table 6, for a CPU. Each repeat tunes the full loss for all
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
search: {trials: 6, share: [without]}
seeds: 2
metric: weighted_f1
baseline: {without: []}
decide: {margin: 0.02, most: 30}
