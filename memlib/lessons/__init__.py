"""What the notebooks draw, play and check with, and the runner that executes them."""
