# A general search for the caption job, which starts from the job's own values.
#   vqa-ray tune caption caption data.format=msrvtt data.annotations=… data.media=…
sweep.settings: 30
model.width: [192, 384, 576]
model.layers: {low: 1, high: 4}
model.dropout: {low: 0, high: 0.3, step: 0.05}
model.feature_dropout: {low: 0, high: 0.7, step: 0.1}
model.label_smoothing: {low: 0, high: 0.2, step: 0.05}
train.learning_rate: {low: 0.0005, high: 0.005, log: true}
train.weight_decay: {low: 0.1, high: 3, log: true}
