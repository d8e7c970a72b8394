# episweep run best-goemotions --out out/best-goemotions
description: The best frozen recipe on GoEmotions, step by step. Runs on a CPU
data: {preset: goemotions, clean: true}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  pool_size: 1000
variants:                          # each adds one thing to the one above
  probe: {method: probe}
  blend: {method: blend}
  layer means: {method: blend, layer_means: true}
  frequencies: {method: blend, layer_means: true, class_frequencies: estimated}
compare:
  shots: [5, 10, 50, 100]
tune:
  penalty: [30, 300, 3000]
seeds: 6
metric: weighted_f1
baseline: {variant: probe}
