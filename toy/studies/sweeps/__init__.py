"""Many seeds and settings of one task: planned, run anywhere, kept, and counted."""
