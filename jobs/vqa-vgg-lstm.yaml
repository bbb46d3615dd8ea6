# The large CNN + LSTM of suraj-maniyar/VQA-PyTorch. Give it data, and GloVe if you have it:
#   vqa-ray run vqa-vgg-lstm data.format=vqa data.annotations=… data.media=… words.vectors=glove.6B.zip
task: vqa
architecture: lstm
features:
  encoder: timm/vgg16.tv_in1k
  interpolation: bilinear
  grid: 0
answers:
  min_count: 2
model:
  lstm_width: 512
  summary: states
  width: 1024
  activation: tanh
  fusion: product
  hidden_layers: 2
  dropout: 0.6
  label_smoothing: 0
train:
  mirror: true
  epochs: 30
  patience: 5
  batch_size: 128
  group_size: 1
  schedule: constant
  learning_rate: 0.001
  warmup_steps: 0
  weight_decay: 0
  clip_norm: 0
  average_epochs: 0
