"""From paired files to rows of scores. `evaluate.py` has the whole run, and is the place to start reading."""
