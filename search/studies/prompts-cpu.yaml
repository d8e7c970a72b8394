# episweep run prompts-cpu --out out/prompts-cpu
description: Li et al., table A3, for a CPU. Emotion at 5 shots, on a frozen, distilled encoder
paper: A3
data: {preset: emotion, clean: true}
fixed:
  encoder: distilbert/distilroberta-base
  train: head
  method: prompt
  shots: 5
  prompt_length: 4
  epochs: 10
  batch_size: 8
  score_epochs: false
compare:
  prompt: [manual, soft, p_tuning, ptr]
tune:
  lr: [1e-4, 1e-3, 1e-2]
seeds: 3
metric: weighted_f1
baseline: {prompt: manual}
