# episweep run zero-shot-cpu --out out/zero-shot-cpu
description: Li et al., table A1, for a CPU. The class names alone as label words
paper: A1
data: {preset: goemotions, clean: true}
fixed: {method: zero_shot, validation: 108}
compare:
  encoder: [google-bert/bert-base-uncased, FacebookAI/roberta-base, albert/albert-base-v2]
seeds: 1                           # nothing is random; the intervals come from the test rows
metric: weighted_f1
report: [accuracy, macro_f1]
baseline: {encoder: FacebookAI/roberta-base}
