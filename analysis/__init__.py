"""New questions for old runs: replay, inspect, import and the report."""
