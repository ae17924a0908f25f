"""The pieces of `epistasis`, which put `methods.pairs` to work with options, checkpoints, parts and a log."""
