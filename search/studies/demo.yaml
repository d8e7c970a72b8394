# episweep run demo --out out/demo
description: A small study over all four axes, on the sample that ships with episweep
data: {preset: demo, folds: 5}     # model-written and model-labelled; each of its 480 rows is tested
fixed:
  encoder: distilbert/distilroberta-base
  train: head
  epochs: 10
  score_epochs: false
compare:                           # an axis makes cells only for the methods that read it
  method: [prompt, tara_tml, epinet]
  shots: [5, 20]
  init: [gaussian, orthogonal]
  without: [[], [orth, ratio]]
  index_size: [1, 30]
tune:
  lr: {low: 1e-4, high: 3e-2, log: true}
search: {trials: 4}
seeds: 2                           # each repeat has its own search, and tests its winner on two seeds
metric: weighted_f1
report: [joint_nll]
baseline: {method: prompt}
decide: {margin: 0.05, most: 30}
