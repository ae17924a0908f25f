"""Benchmarks: each times a command beside a baseline, in the same run, and checks that they agree."""
