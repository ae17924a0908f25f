"""The statistical methods. They take arrays and models, and know nothing of options, logs, tables or checkpoints."""
