"""A report as one page of HTML that needs nothing else. `rendering.py` gathers what the `templates` show."""
