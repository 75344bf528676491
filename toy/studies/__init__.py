"""Work that needs both training and analysis: each task's findings, audits and sweeps."""
