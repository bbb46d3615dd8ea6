# The small CNN + LSTM of suraj-maniyar/VQA-PyTorch. Give it data, and GloVe if you have it:
#   vqa-ray run vqa-resnet-lstm data.format=vqa data.annotations=… data.media=… words.vectors=glove.6B.zip
task: vqa
architecture: lstm
features:
  encoder: timm/resnet18.tv_in1k
  interpolation: bilinear
  grid: 0
answers:
  min_count: 2
model:
  lstm_width: 64
  summary: output
  width: 256
  activation: relu
  fusion: product
  dropout: 0.5
  label_smoothing: 0
train:
  mirror: true
  epochs: 100
  patience: 10
  batch_size: 128
  group_size: 1
  schedule: constant
  learning_rate: 0.0001
  warmup_steps: 0
  weight_decay: 0
  clip_norm: 0
  average_epochs: 0
