"""Dependency trees: parsing them, keeping them and comparing them."""
