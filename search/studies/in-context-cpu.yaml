# episweep run in-context-cpu --out out/in-context-cpu
description: A tiny language model that reads the nearest examples, against prototypes. Runs on a CPU
data:                              # banking_data/ of github.com/PolyAI-LDN/task-specific-datasets
  train: data/extra/banking77/train.csv
  test: data/extra/banking77/test.csv
  limit: 2000                      # a seeded sample of each split, since a text takes seconds
  split: [0.95, 0.05]
fixed:
  encoder: sentence-transformers/all-mpnet-base-v2
  llm: HuggingFaceTB/SmolLM2-135M-Instruct
  shots: 5
  validation: 1                    # nothing is chosen on validation rows here
variants:
  prototype: {method: prototype}
  in_context: {method: in_context}
seeds: 1
metric: accuracy
keep_models: false
