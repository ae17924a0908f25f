"""The methods, one to a file, and the choice of samples and markers that they share."""
