# A general search for the vqa job, which starts from the job's own values.
#   vqa-ray tune vqa vqa data.format=daquar data.annotations=… data.media=…
sweep.settings: 30
model.width: [96, 192, 384]
model.layers: {low: 1, high: 4}
model.dropout: {low: 0, high: 0.4, step: 0.05}
model.feature_dropout: {low: 0, high: 0.6, step: 0.1}
model.label_smoothing: {low: 0, high: 0.15, step: 0.05}
train.learning_rate: {low: 0.0004, high: 0.004, log: true}
train.weight_decay: {low: 0.1, high: 5, log: true}
