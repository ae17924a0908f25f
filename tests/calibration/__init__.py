"""Slow statistical checks. `python -m tests.calibration [TRAITS] [MODULE...]` runs the `rows` of each module here."""
