"""What ablate and swap share: both repeat a study's eval under many conditions, and compare the scores."""
