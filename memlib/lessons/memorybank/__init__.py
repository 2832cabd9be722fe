"""What lessons 10 to 12 measure, draw and play with."""
