# episweep run methods-trained-cpu --out out/methods-trained-cpu
description: Li et al., table 4, for a CPU. Emotion, with the whole of a distilled encoder trained
paper: 4
data: {preset: emotion, clean: true}
fixed:
  encoder: distilbert/distilroberta-base
  train: all
  epochs: 3
  batch_size: 8
  score_epochs: false
compare:
  method: [prompt, tara, tara_tml]
  shots: [10, 50]
tune:
  encoder_lr: [3e-5, 1e-4]
search: {share: {shots: 50}}
seeds: 3
metric: weighted_f1
baseline: {method: prompt}
keep_models: false
