"""One run of the rate experiments, in exactly the setting of Theorems 2, 4 and 5.

The encoder draws new tuples from one pool of rows at every update, whereas the theorems
speak of n fixed, independent tuples. So this module draws such tuples from a known
distribution, and minimises their exact adversarial risk over ‖W‖_F ≤ R.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .design import Protocol

N_FEATURES, N_LATENT = 32, 16
EPSILON = 0.01
RADIUS = 128**0.5
# The standard deviation of each column's noise. Little noise lets the training risk
# come close to zero, which is where Theorem 4 promises 1/n.
NOISE = {"separable": 0.05, "noisy": 0.15}

# The inner maximum has a closed form for the hinge loss, and for the logistic loss
# at k = 1. Theorem 4 needs the logistic loss.
LOSSES = {"k": "hinge", "n": "logistic"}


class Sweep(NamedTuple):
    ks: tuple[int, ...]  # each with `N_FOR_K` tuples
    ns: tuple[int, ...]  # each with one negative
    n_test: int
    n_steps: int


N_FOR_K = 128
SWEEPS = {
    "full": Sweep((1, 4, 16, 64), (128, 256, 512, 1024, 2048, 4096), 10_000, 200),
    "quick": Sweep((1, 4, 16), (128, 512, 2048), 2000, 50),
}


class Tuples(NamedTuple):
    anchors: Tensor  # (n, d)
    differences: Tensor  # (n, k, d): the positive less each negative


@dataclass(frozen=True)
class RateRun:
    protocol: Protocol
    dataset: str
    repeat: int
    against: str
    n: int
    k: int

    @property
    def key(self) -> dict[str, Any]:
        """The columns that tell this run from every other."""
        names = "dataset", "repeat", "against", "n", "k"
        return {name: getattr(self, name) for name in names}

    def measure(self) -> dict[str, Any]:
        sweep, loss = SWEEPS[self.protocol.name], LOSSES[self.against]
        generator = torch.Generator().manual_seed(self.repeat)
        train, test = (
            draw_tuples(n, self.k, NOISE[self.dataset], generator)
            for n in (self.n, sweep.n_test)
        )
        weight = minimize_risk(train, loss, sweep.n_steps, generator)
        train_risk = adversarial_risk(weight, train, loss).item()
        test_risk = adversarial_risk(weight, test, loss).item()
        return {
            "loss": loss,
            "train_risk": train_risk,
            "test_risk": test_risk,
            "gap": test_risk - train_risk,
        }


def rate_runs(protocol: Protocol) -> list[RateRun]:
    sweep = SWEEPS[protocol.name]
    points = [("k", N_FOR_K, k) for k in sweep.ks] + [("n", n, 1) for n in sweep.ns]
    return [
        RateRun(protocol, dataset, repeat, *point)
        for repeat in range(protocol.n_rate_repeats)
        for dataset in NOISE
        for point in points
    ]


def draw_tuples(n: int, k: int, noise: float, generator: torch.Generator) -> Tuples:
    """A latent class is a point on a sphere, and a row is that point plus noise."""
    classes = torch.randn(n, 1 + k, N_LATENT, generator=generator)
    classes = classes / classes.norm(dim=2, keepdim=True)
    rows = torch.rand(n, 2 + k, N_FEATURES, generator=generator)
    rows = (rows - 0.5) * noise * 12**0.5  # uniform, since the theorems need a bound
    rows[..., :N_LATENT] += classes[:, [0, *range(1 + k)]]
    return Tuples(rows[:, 0], rows[:, 1:2] - rows[:, 2:])


def adversarial_risk(weight: Tensor, tuples: Tuples, loss: str) -> Tensor:
    """The margin is linear in the anchor, so ℓ∞ takes ε times its slope's ℓ1 norm."""
    slopes = tuples.differences @ (weight.T @ weight)
    margins = (slopes * tuples.anchors[:, None] - EPSILON * slopes.abs()).sum(dim=2)
    worst = margins.amin(dim=1)
    if loss == "hinge":
        return (1 - worst).relu().mean()
    return torch.nn.functional.softplus(-worst).mean()


def minimize_risk(
    tuples: Tuples, loss: str, n_steps: int, generator: torch.Generator
) -> Tensor:
    """Run full-batch Adam with a falling rate, projected onto ‖W‖_F ≤ `RADIUS`."""
    weight = 0.1 * torch.randn(N_FEATURES, N_FEATURES, generator=generator)
    optimizer = torch.optim.Adam([weight.requires_grad_()])
    for step in range(n_steps):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / n_steps)
        optimizer.zero_grad()
        adversarial_risk(weight, tuples, loss).backward()
        optimizer.step()
        with torch.no_grad():
            weight *= (RADIUS / weight.norm()).clamp_max(1)
    return weight.detach()
