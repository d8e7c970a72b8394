# episweep run best-emotion --out out/best-emotion
description: The best frozen recipe on Emotion, with richer label words. Runs on a CPU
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
  train: head
  template: ["{text}. I feel {mask}.", "\"{text}\" The writer feels {mask}."]
variants:
  no labels: {method: zero_shot, prior_correction: true, validation: 60}
  blend: {method: blend, layer_means: true, class_frequencies: estimated}
compare:
  shots: [5, 8, 10]
tune:
  penalty: [300, 3000, 30000]
  blend_weight: [1, 2]
search: {seeds: 3}
seeds: 6
metric: weighted_f1
report: [accuracy]
baseline: {variant: no labels}
