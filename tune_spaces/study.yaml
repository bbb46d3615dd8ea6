# The whole study of dainelli98/video-caption. Each stage starts from the winners of those before it.
#   vqa-ray tune caption-videomae study data.format=msrvtt data.annotations=… data.media=…
stages: [training, heads, layers, captions-per-video, vocabulary, sampling-period]

# Where it starts.
model.heads: 2
model.layers: 2
features.period: 16
train.captions_per_video: 2
vocabulary.size: 8000
