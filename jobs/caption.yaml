# Captions for clips or images. Give it data:
#   vqa-ray run caption data.annotations=captions.csv data.media=clips
task: caption
features:
  encoder: google/siglip2-base-patch16-224
  frames: 8
  size: 224
  grid: 0
model:
  width: 384
  heads: 4
  layers: 2
  feed_forward: 1024
  dropout: 0.1
  feature_dropout: 0.5
train:
  epochs: 8
  batch_size: 128
  min_batches: 8
  group_size: 5
  learning_rate: 0.002
  weight_decay: 0.6
  # On a few dozen validation clips, the loss picks an epoch more reliably than CIDEr.
  monitor: loss
decode:
  method: consensus
