"""What the tests share: tiny real models, protocols for them, and made-up scores."""
