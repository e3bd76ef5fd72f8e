"""The self-contained HTML report of `score` and `audit`."""
