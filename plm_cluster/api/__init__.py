"""The public functions and their results, and the one path by which they and the shell start a command."""
