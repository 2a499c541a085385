"""The functions that jobs call. They import torch, so only a job's process imports them."""
