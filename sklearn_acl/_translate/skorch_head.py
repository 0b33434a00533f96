"""A skorch classifier's module, as logits. Only such a head loads this, and torch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_SOFTMAX = (torch.softmax, nn.functional.softmax, Tensor.softmax)
_SIGMOID = (torch.sigmoid, nn.functional.sigmoid, Tensor.sigmoid)


class SkorchLogits(nn.Module):
    """Maps features to a logit for each class or, of two, for the second alone."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.module = net.module_
        given = net.predict_nonlinearity
        self.nonlinearity = given if callable(given) else None
        self.gives_logits = self.nonlinearity is None and isinstance(
            net.criterion_, nn.CrossEntropyLoss | nn.BCEWithLogitsLoss
        )

    def forward(self, x: Tensor) -> Tensor:
        with _LastSquashing() as squashing:
            output = self.module(x)
            output = output[0] if isinstance(output, tuple) else output
            output = output if self.nonlinearity is None else self.nonlinearity(output)
        scores = output.reshape(len(x), -1)
        if not self.gives_logits and output is squashing.output:
            scores = squashing.logits.reshape(len(x), -1)
        elif not self.gives_logits:
            if scores.shape[1] == 1:
                scores = torch.cat([1 - scores, scores], dim=1)
            scores = scores.clamp_min(torch.finfo(scores.dtype).tiny).log()
        return scores.diff() if scores.shape[1] == 2 else scores


class _LastSquashing(TorchFunctionMode):
    """Keeps the input of the last softmax or sigmoid, whose gradient may underflow."""

    logits: Tensor
    output: Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **kwargs or {})
        is_single = func in _SIGMOID and output.numel() == len(output)
        if args and (func in _SOFTMAX or is_single):
            self.logits, self.output = args[0], output
        return output
