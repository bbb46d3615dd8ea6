# Every Nth of the encoder's tokens, from the study of dainelli98/video-caption. Clips are encoded once, at period 2.
features.period: [2, 4, 8, 16, 32]
