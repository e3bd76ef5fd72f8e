"""Filters for blank, mask, blurry, outlying and mislabeled images, shared by fit and audit."""
