# episweep run best-emotion-final --out out/best-emotion-final
description: The final recipe for Emotion at 64 and 100 shots, on seeds that chose nothing. Runs on a CPU
data:
  preset: emotion
  clean: true
  words:                           # model-written, and chosen with the templates on 400 validation rows
    sadness: [sad, depressed, miserable, hopeless, lonely, ashamed, worthless, hurt]
    joy: [happy, glad, good, confident, proud, excited, content, great]
    love: [loving, loved, affectionate, romantic, tender, caring, passionate, sympathetic]
    anger: [angry, mad, irritated, annoyed, furious, resentful, jealous, rude]
    fear: [afraid, scared, nervous, anxious, terrified, worried, uncertain, frightened]
    surprise: [surprised, amazed, shocked, stunned, astonished, curious, impressed, weird]
fixed:
  encoder: FacebookAI/roberta-base
  train: top
  top_layers: 6
  method: prompt
  template: "{text}. I feel {mask}."
  batch_size: 8
  score_epochs: false
  class_frequencies: estimated
  pool_size: 300
  epochs: 4
  encoder_lr: 6e-5                 # the winner of best-emotion-trained at 50 shots
  label_smoothing: 0.1
  validation: 60                   # nothing is chosen on them here
compare:
  shots: [64, 100]
seeds: [6, 7, 8]
metric: weighted_f1
report: [accuracy]
keep_models: false
