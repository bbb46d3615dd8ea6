# The system of marioyc/CCA-images-text. Give it data, and word2vec if you have it:
#   vqa-ray run tags-vgg-cca data.format=coco data.annotations=… data.media=… words.vectors=GoogleNews.bin.gz
task: tags
features:
  encoder: timm/vgg16.tv_in1k
  interpolation: bilinear
  grid: 0
tags:
  per_item: 2
  weighted: false
  size: 100000
space:
  pca: 500
  ridge: 0
  components: 15
  power: 0
  metric: euclidean
  grounding: 0
  frequency: 0
decode:
  category_k: 50
