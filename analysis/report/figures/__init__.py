"""Each function takes part of the report's findings and returns a matplotlib figure."""
