"""Field trials: from the plots of lines, in several environments, to one value for each line."""
