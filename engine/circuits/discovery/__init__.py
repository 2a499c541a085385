"""Automatic circuit discovery, by pruning edges."""
