"""The protocol's editor, and what stands beside it."""
