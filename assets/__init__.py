"""Word lists and other data that ship with the package."""
