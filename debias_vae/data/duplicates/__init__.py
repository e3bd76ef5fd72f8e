"""Finds duplicate images, and groups them so that no split separates them."""
