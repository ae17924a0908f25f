"""The report of finished runs: one page, and its figures as files."""
