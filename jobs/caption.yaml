# Captions for clips. Give it data:
#   vqa-ray run caption data.format=msrvtt data.annotations=… data.media=…
task: caption
features:
  encoder: facebook/dinov2-small
  frames: 8
  size: 224
  grid: 2
model:
  width: 256
  heads: 4
  layers: 2
  feed_forward: 1024
  dropout: 0.2
  feature_dropout: 0.2
train:
  epochs: 15
  batch_size: 128
  group_size: 4
  learning_rate: 0.001
