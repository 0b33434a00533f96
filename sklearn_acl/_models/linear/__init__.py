"""Classifiers whose logits are affine in all that can move."""
