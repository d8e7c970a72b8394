# episweep run contrastive-cpu --out out/contrastive-cpu
description: Does training the encoder's top layers by contrast beat leaving it frozen? Runs on a CPU
datasets:
  banking77:                       # banking_data/ of github.com/PolyAI-LDN/task-specific-datasets
    train: data/extra/banking77/train.csv
    test: data/extra/banking77/test.csv
    fixed: {shots: 5}
  trec:                            # Li and Roth's question classification, in its six coarse classes
    train: data/extra/trec/train_5500.label
    test: data/extra/trec/TREC_10.label
    tree_separator: ":"
    level: coarse
    words: {ABBR: abbreviation, DESC: description, ENTY: entity, HUM: person, LOC: place, NUM: number}
    fixed: {shots: 20}
fixed:
  encoder: sentence-transformers/all-mpnet-base-v2
  train: top
  top_layers: 4
  validation: 1                    # nothing is chosen on validation rows here
compare:
  method: [prototype, contrastive]
seeds: 3
metric: accuracy
keep_models: false
