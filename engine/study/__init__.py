"""The study folder: what is stored in it, what is left to do, and what its results say."""
