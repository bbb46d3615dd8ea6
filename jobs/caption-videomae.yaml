# VideoMAE and a transformer decoder (dainelli98/video-caption), with the settings that its authors chose.
#   vqa-ray run caption-videomae data.format=msrvtt data.annotations=… data.media=…
task: caption
features:
  encoder: MCG-NJU/videomae-base-finetuned-kinetics
  frames: 16
  size: 224
  fit: crop
  interpolation: bilinear
  period: 16
model:
  width: 768
  heads: 4
  layers: 2
  feed_forward: 2048
  # Theirs is post, which does not learn with many layers at this learning rate.
  norm: pre
  positions: sinusoidal
  tied_output: false
  grounded: false
  dropout: 0.1
  label_smoothing: 0.1
  max_tokens: 49
vocabulary:
  size: 10000
  min_count: 1
  merges: 0
train:
  captions_per_video: 10
  epochs: 50
  batch_size: 64
  shuffle: true
  schedule: noam
  learning_rate: 2
  warmup_steps: 6000
  warmup_epochs: null
  weight_decay: 0
  average_epochs: 0
  monitor: loss
  patience: 2
decode:
  method: greedy
