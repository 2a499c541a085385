"""The protocol: its schema, how it is read, and how it is frozen and amended."""
