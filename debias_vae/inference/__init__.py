"""The detector state, the predict function, and the results computed from them."""
