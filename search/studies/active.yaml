# episweep run active --out out/active
description: Active learning with an epinet on GoEmotions, from 5 shots. Runs on a CPU
data: {preset: goemotions, clean: true}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  method: epinet
  pooling: mask
  layer_means: true
  shots: 5
  epochs: 15
  eval_indices: 100
  score_epochs: false
  pool_size: 2000
  acquire_rounds: 4
compare:
  acquire: [random, entropy, margin, bald, variance]
  acquire_labels: [100, 200, 400, 800]
seeds: 6
metric: weighted_f1
baseline: {acquire: random}
