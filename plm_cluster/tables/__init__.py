"""From what the methods found to data frames, log text and plot data."""
