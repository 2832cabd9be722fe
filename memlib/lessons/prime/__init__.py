"""What lessons 30 to 32 measure, draw and play with."""
