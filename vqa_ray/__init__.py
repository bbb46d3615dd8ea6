"""From raw videos and images to trained, compared and served vision-language models, on Ray."""

__version__ = "0.1.0"
