"""What lessons 50 to 52 measure, draw and play with."""
