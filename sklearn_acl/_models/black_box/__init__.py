"""Classifiers that can only be called."""
