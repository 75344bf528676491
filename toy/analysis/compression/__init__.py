"""How many dimensions does each head need? `compress.py` asks; the other files are its steps."""
