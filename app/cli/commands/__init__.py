"""The commands, with their options and help."""
