# episweep run in-context --out out/in-context
description: Does a 7B language model that reads the nearest examples beat prototypes? For a GPU of 24 GB
data:                              # banking_data/ of github.com/PolyAI-LDN/task-specific-datasets
  train: data/extra/banking77/train.csv
  test: data/extra/banking77/test.csv
fixed:
  encoder: sentence-transformers/all-mpnet-base-v2
  llm: Qwen/Qwen2.5-7B-Instruct
  validation: 1                    # nothing is chosen on validation rows here
variants:
  prototype: {method: prototype}
  unlabelled: {method: prototype, layer_means: true, unlabelled: true}
  20 examples: {method: in_context, examples: 20}
  80 examples: {method: in_context, examples: 80}
compare:
  shots: [5, 10]
seeds: 3
metric: accuracy
baseline: {variant: prototype}
keep_models: false
