# The first stage of the study of dainelli98/video-caption: 162 trials.
train.batch_size: [32, 64, 100]
train.shuffle: [true, false]
model.label_smoothing: [0, 0.1, 0.2]
model.dropout: [0, 0.1, 0.2]
train.warmup_steps: [2000, 4000, 6000]
# Or a job's limit in epochs would cut all three to the same length.
train.warmup_epochs: null
