# How many of each training clip's captions are used, from the study of dainelli98/video-caption.
train.captions_per_video: [1, 2, 3, 4, 5, 8, 10, 15, 20]
