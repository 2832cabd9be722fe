"""Ways to remember: the baselines and the papers."""
