"""The workbench's screens, which hold the panes."""
