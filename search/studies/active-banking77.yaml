# episweep run active-banking77 --out out/active-banking77
description: Active learning on banking77 from no labels, up to 10 a class. Runs on a CPU
data:                              # banking_data/ of github.com/PolyAI-LDN/task-specific-datasets
  train: data/extra/banking77/train.csv
  test: data/extra/banking77/test.csv
fixed:
  encoder: sentence-transformers/all-mpnet-base-v2
  method: prototype
  shots: 0
  pool_size: 20000                 # the whole training split
  validation: 1                    # nothing is chosen on validation rows here
compare:
  acquire: [random, margin, diverse_margin]
  acquire_labels: [231, 385, 770]  # 3, 5 and 10 a class
seeds: 6
metric: accuracy
baseline: {acquire: random}
keep_models: false
