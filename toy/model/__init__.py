"""The transformer, the names of its activations, and models built by hand."""
