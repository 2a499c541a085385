"""The two ways to generate completions: transformers and vLLM."""
