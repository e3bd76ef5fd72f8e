"""The audit of one uncurated collection, with no clean set to learn from."""
