"""What the workbench knows about the open study, and how it calls the engine."""
