"""Edits, the graph of edges, and sweeps of many edits."""
