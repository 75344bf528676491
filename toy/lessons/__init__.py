"""The course: `check` marks an exercise, and `grade` marks a claim about a mystery model."""
