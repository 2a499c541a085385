"""The command line. Commands import the engine when they run, so that each starts quickly."""
