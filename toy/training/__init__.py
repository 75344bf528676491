"""Recipes, the training loop, and checkpoint files."""
