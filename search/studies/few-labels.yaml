# episweep run few-labels --out out/few-labels
description: Prototypes on a sentence encoder, from 0, 5 and 10 shots of two sets of intents. Runs on a CPU
datasets:
  banking77:                       # banking_data/ of github.com/PolyAI-LDN/task-specific-datasets
    train: data/extra/banking77/train.csv
    test: data/extra/banking77/test.csv
  clinc150:                        # data/ of github.com/clinc/oos-eval
    file: data/extra/clinc150/data_full.json
    unknown: [oos]
fixed:
  encoder: sentence-transformers/all-mpnet-base-v2
  method: prototype
  validation: 1                    # nothing is chosen on validation rows here
variants:                          # each adds one thing to the one above
  class means: {kernel_weight: 0}
  kernel: {}
  layer means: {layer_means: true}
  unlabelled: {layer_means: true, unlabelled: true}
compare:
  shots: [0, 5, 10]
seeds: [6, 7, 8, 9, 10, 11]
metric: accuracy
report: [ood_auroc]
baseline: {variant: class means}
keep_models: false
