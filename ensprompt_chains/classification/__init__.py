"""Chooses among labels: evidence from the examples and from a model, combined and calibrated."""
