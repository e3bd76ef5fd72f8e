"""The input pipeline: from any source to batches of resized images, with ids and errors."""
