"""Activation patching and path patching on pairs of prompts."""
