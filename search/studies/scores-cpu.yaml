# episweep run scores-cpu --out out/scores-cpu
description: Numbers. A distilled encoder is fine-tuned on SICK's relatedness scores. Runs on a CPU
data:                              # SemEval 2014 Task 1, by Marelli et al.
  train: data/extra/sick/SICK_train.txt
  validation: data/extra/sick/SICK_trial.txt
  test: data/extra/sick/SICK_test_annotated.txt
  pair: [sentence_A, sentence_B]
  label: relatedness_score
  target: number
variants:
  tfidf: {method: tfidf}
  fine_tuned:
    encoder: distilbert/distilroberta-base
    method: mlp
    train: all
    epochs: 3
    batch_size: 16
    encoder_lr: 4e-5
    select_epoch: best
seeds: 1
metric: pearson
report: [spearman, mae, rmse]
