"""Items, the generators that make them, and the grader that scores answers to them."""
