"""A sweep's rows as tables, with what they show."""
