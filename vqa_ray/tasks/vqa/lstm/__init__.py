"""CNN + LSTM, after suraj-maniyar/VQA-PyTorch."""
