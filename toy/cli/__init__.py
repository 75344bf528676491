"""The command line. Each command imports torch only once its arguments are read."""
