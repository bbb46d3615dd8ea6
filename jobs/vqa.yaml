# Answers to questions about images. Give it data:
#   vqa-ray run vqa data.annotations=labels.csv data.media=photos
task: vqa
features:
  encoder: google/siglip2-base-patch16-224
  size: 224
  grid: 7
  regions: true
question:
  encoder: sentence-transformers/all-MiniLM-L6-v2
model:
  members: 4
  width: 192
  heads: 4
  layers: 2
  feed_forward: 512
  dropout: 0.2
  feature_dropout: 0.4
  label_smoothing: 0.05
train:
  epochs: 10
  batch_size: 128
  min_batches: 8
  group_size: 2
  learning_rate: 0.0015
  weight_decay: 2
