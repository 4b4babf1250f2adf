"""Each function takes part of the report's JSON and returns a matplotlib figure."""
