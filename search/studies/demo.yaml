# episweep run demo --out out/demo
description: A small study over all four axes, on the sample that ships with episweep
data: {preset: demo}               # model-written and model-labelled
fixed:
  encoder: distilbert/distilroberta-base
  train: head
  epochs: 10
compare:                           # an axis makes cells only for the methods that read it
  method: [zero_shot, prompt, probe, tara_tml, mlp, epinet]
  shots: [5, 20]
  init: [gaussian, orthogonal]
  without: [[], [orth, ratio]]
  index_size: [1, 30]
tune:
  lr: {low: 1e-4, high: 1e-2, log: true}
search: {sampler: tpe, trials: 6}
seeds: 5
metric: weighted_f1
report: [joint_nll]
baseline: {method: prompt}
