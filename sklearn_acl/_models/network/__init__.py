"""Classifiers that are differentiable from their raw columns to their logits."""
