"""Where each head attends just before the model writes its answer, averaged over a study's items."""
