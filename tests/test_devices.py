"""Torch's modes while the package computes."""

import torch

from sklearn_acl._devices import plain_autograd


def test_a_modules_own_autocast_sees_its_updated_weights():
    layer = torch.nn.Linear(1, 1, bias=False)
    with plain_autograd():
        for weight in (1.0, 2.0):
            torch.nn.init.constant_(layer.weight, weight)
            with torch.autocast("cpu", torch.bfloat16):
                assert layer(torch.ones(1, 1)) == weight
