# Multiple choice from scene, objects, question and captions, after ishratbushra/VisualQuestionAnsweringProject.
#   vqa-ray run vqa-multiple-choice data.format=vqa data.annotations=… data.media=…
# Its authors' scene encoder and generator are features.encoder=resnet50_places365.pth.tar and
# captions.generator=Salesforce/blip-image-captioning-base.
task: vqa
architecture: multiple-choice
features:
  encoder: timm/resnet50.tv_in1k
  interpolation: bilinear
  grid: 0
objects:
  encoder: facebook/detr-resnet-50
  size: 320
question:
  encoder: sentence-transformers/all-MiniLM-L6-v2
counting:
  per_image: 1
answers:
  min_count: 3
model:
  width: 1024
  dropout: 0.4
  label_smoothing: 0.1
train:
  epochs: 25
  patience: 25
  batch_size: 64
  group_size: 1
  schedule: constant
  learning_rate: 0.00005
  warmup_steps: 0
  weight_decay: 0
  clip_norm: 0
  average_epochs: 0
