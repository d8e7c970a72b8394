# episweep run best-emotion-trained --out out/best-emotion-trained
description: Emotion with the upper half of the encoder trained, and richer label words. Runs on a CPU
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
  validation: 300
variants:
  8 shots: {shots: 8, epochs: 8, tune: {encoder_lr: [3e-5, 1e-4]}}
  50 shots: {shots: 50, epochs: 4, tune: {encoder_lr: [6e-5, 1.5e-4]}}
  64 shots: {shots: 64, epochs: 4, encoder_lr: 6e-5}      # the rate that wins at 50 shots
  100 shots: {shots: 100, epochs: 4, encoder_lr: 6e-5}
seeds: 3
metric: weighted_f1
report: [accuracy]
keep_models: false
