# episweep run several-labels-cpu --out out/several-labels-cpu
description: Several labels to a row. A small encoder is fine-tuned on all of GoEmotions. Runs on a CPU
data: {preset: goemotions, several_labels: multi}
variants:
  tfidf: {method: tfidf}
  fine_tuned:
    encoder: sentence-transformers/all-MiniLM-L6-v2
    method: probe
    pooling: mean
    train: all
    head_first: false
    max_length: 48
    epochs: 3
    batch_size: 32
    encoder_lr: 1e-4
    lr: 2e-3
    select_epoch: best
seeds: 1
metric: macro_f1
report: [micro_f1, auroc]
