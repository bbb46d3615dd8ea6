# Decoder layers, from the study of dainelli98/video-caption.
model.layers: [2, 3, 4, 6, 10]
