"""Simulated users and public benchmarks, as conversations with questions."""
