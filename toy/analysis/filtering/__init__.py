"""The experiments of Sen Sharma et al. (2025), "LLMs Process Lists With General Filter Heads"."""
