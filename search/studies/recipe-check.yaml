# episweep run recipe-check --out out/recipe-check
description: The `blend` of `episweep init` on banking77 and TREC, where it was not tuned. Runs on a CPU
datasets:
  banking77:                       # banking_data/ of github.com/PolyAI-LDN/task-specific-datasets
    train: data/extra/banking77/train.csv
    test: data/extra/banking77/test.csv
  trec:                            # Li and Roth's question classification, in its six coarse classes
    train: data/extra/trec/train_5500.label
    test: data/extra/trec/TREC_10.label
    tree_separator: ":"
    level: coarse
    words: {ABBR: abbreviation, DESC: description, ENTY: entity, HUM: person, LOC: place, NUM: number}
fixed:
  encoder: FacebookAI/roberta-base
  train: head
variants:                          # each adds one thing to the one above
  probe: {method: probe}
  blend: {method: blend}
  layer means: {method: blend, layer_means: true}
  frequencies: {method: blend, layer_means: true, class_frequencies: estimated}
compare:
  shots: [5, 10]
tune:
  penalty: [10, 100, 1000]
seeds: 6
metric: weighted_f1
baseline: {variant: probe}
