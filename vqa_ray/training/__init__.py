"""The one training loop, its checkpoints, and the bundle that it yields."""
