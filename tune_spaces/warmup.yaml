# The warm-ups of the `training` grid, by themselves. They suit MSR-VTT's 6,513 training clips; for a tenth
# as many, give train.warmup_steps=200,400,600.
train.warmup_steps: [2000, 4000, 6000]
# Or a job's limit in epochs would cut all three to the same length.
train.warmup_epochs: null
