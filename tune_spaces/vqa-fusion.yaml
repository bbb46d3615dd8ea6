# The three fusions of suraj-maniyar/VQA-PyTorch, as an ablation of vqa-resnet-lstm or vqa-vgg-lstm.
#   vqa-ray tune vqa-resnet-lstm vqa-fusion data.format=vqa data.annotations=… data.media=…
variants:
  concatenation: {model.fusion: concat}
  concatenation with BatchNorm: {model.fusion: concat-batchnorm}
  product: {model.fusion: product}
