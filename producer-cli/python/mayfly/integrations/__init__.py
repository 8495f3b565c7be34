"""Mayfly in the shapes that other tools expect."""
