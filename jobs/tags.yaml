# Tags for images or clips, and search by text, learnt from their captions. Give it data:
#   vqa-ray run tags data.annotations=captions.csv data.media=photos
task: tags
features:
  # The caption job's, so that the two share their features.
  encoder: google/siglip2-base-patch16-224
  frames: 8
  size: 224
  grid: 0
# Validation chooses from each list. The first value stands unless another is clearly better.
space:
  ridge: [0.3, 0.01, 0.1, 1, 3]
  components: [128, 32, 64, 256]
  power: [2, 0, 4]
  metric: [cosine, euclidean]
  third_view: [none, clusters, labels]
  grounding: [0.5, 0, 0.25, 0.75]
  frequency: [0.09, 0, 0.03, 0.06, 0.12, 0.16]
