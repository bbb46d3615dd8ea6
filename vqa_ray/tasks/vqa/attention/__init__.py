"""The default: a question's tokens attend to a grid of the image."""
