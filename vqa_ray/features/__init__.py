"""The feature store: each input is encoded once, and found again by its content."""
