"""The widgets and drawing functions that the panes are built from."""
