"""The torch code that all instruments share: the hooked model, tokenisation and patching."""
