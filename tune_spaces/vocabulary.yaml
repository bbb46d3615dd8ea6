# Vocabulary sizes, from the study of dainelli98/video-caption.
vocabulary.size: [6000, 8000, 10000, 12000, 15000, all]
