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
  epochs: 3
  batch_size: 8
  score_epochs: false
  validation: 300
compare:
  shots: [8, 50, 64, 100]
tune:
  encoder_lr: [5e-5, 1.5e-4]
search: {share: {shots: 50}}
seeds: 3
metric: weighted_f1
report: [accuracy]
keep_models: false
