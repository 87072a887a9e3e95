"""Recipes, and the one loop that runs them on one device or many."""
