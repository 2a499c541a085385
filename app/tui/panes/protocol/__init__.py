"""The Protocol pane: the editor of protocol.yaml, and the panels beside it."""
