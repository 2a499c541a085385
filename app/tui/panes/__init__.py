"""The panes of the workbench, one for each number key."""
