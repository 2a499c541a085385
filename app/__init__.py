"""The user interface. It calls the engine and holds no logic of its own."""
