"""A fitted classifier as a front (raw columns to features) and a head.

Each kind of head is a `Model`, which owns its scores, decision rule, attack and bound.
Nothing is imported here, so that `to_onnx` can read trees without torch.
"""
