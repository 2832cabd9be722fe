"""What lessons 40 to 42 measure, draw and play with."""
