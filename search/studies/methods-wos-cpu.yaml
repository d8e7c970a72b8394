# episweep run methods-wos-cpu --out out/methods-wos-cpu
description: Li et al., table 4, for a CPU, on a stand-in for WOS-5736
data:
  # data/wos/test.tsv of github.com/Lackel/Hierarchical_Weighted_SCL: the test rows of WOS-11967.
  # Kept are its areas in the three domains of WOS-5736, less one of 11 rows.
  file: data/wos/wos11967_test.tsv
  clean: true
  rename:
    {"1.0": electricity, "1.2": electrical circuits, "1.4": digital control,
     "2.0": prejudice, "2.1": social cognition, "2.2": person perception, "2.3": nonverbal communication,
     "2.4": prosocial behavior,
     "6.0": molecular biology, "6.1": cell biology, "6.2": human metabolism, "6.3": immunology, "6.4": genetics}
  keep:
    [electricity, electrical circuits, digital control, prejudice, social cognition, person perception,
     nonverbal communication, prosocial behavior, molecular biology, cell biology, human metabolism,
     immunology, genetics]
  tree:
    electrical engineering: [electricity, electrical circuits, digital control]
    psychology: [prejudice, social cognition, person perception, nonverbal communication, prosocial behavior]
    biochemistry: [molecular biology, cell biology, human metabolism, immunology, genetics]
  split: [0.5, 0.2, 0.3]
fixed:
  encoder: FacebookAI/roberta-base
  train: head
  score_epochs: false
  template: "{text} The domain of the text is {mask}."
  epochs: 20
compare:
  method: [prompt, proxy_nca, context_calibration, tml, tara, tara_tml]
  shots: [5, 10]
tune:
  lr: {low: 3e-5, high: 3e-2, log: true}
search: {sampler: tpe, trials: 8}
seeds: 6
metric: weighted_f1
baseline: {method: prompt}
