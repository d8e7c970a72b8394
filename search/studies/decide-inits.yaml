# episweep run decide-inits --out out/decide-inits
description: Do the inits differ? Li et al., table A2, for a CPU. Each repeat tunes the Gaussian for all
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
search: {trials: 6, share: [init]}
seeds: 2
metric: weighted_f1
baseline: {init: gaussian}
decide: {margin: 0.02, most: 30}
