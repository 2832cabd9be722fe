"""What lessons 20 to 22 measure, draw and play with."""
