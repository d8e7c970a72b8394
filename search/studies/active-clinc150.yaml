# episweep run active-clinc150 --out out/active-clinc150
description: Active learning on CLINC150 from no labels, up to 10 a class. Runs on a CPU
data:                              # data/ of github.com/clinc/oos-eval
  file: data/extra/clinc150/data_full.json
  unknown: [oos]
fixed:
  encoder: sentence-transformers/all-mpnet-base-v2
  method: prototype
  shots: 0
  pool_size: 20000                 # the whole training split
  validation: 1                    # nothing is chosen on validation rows here
compare:
  acquire: [random, margin, diverse_margin]
  acquire_labels: [450, 750, 1500] # 3, 5 and 10 a class
seeds: 6
metric: accuracy
baseline: {acquire: random}
keep_models: false
