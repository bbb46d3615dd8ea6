# Answers to questions about images. Give it data:
#   vqa-ray run vqa data.format=daquar data.annotations=… data.media=…
task: vqa
features:
  encoder: facebook/dinov2-small
  size: 224
  grid: 6
question:
  encoder: sentence-transformers/all-MiniLM-L6-v2
model:
  width: 192
  heads: 4
  layers: 2
  feed_forward: 512
  dropout: 0.2
  feature_dropout: 0.4
train:
  epochs: 12
  batch_size: 128
  group_size: 2
  learning_rate: 0.002
  weight_decay: 0.2
