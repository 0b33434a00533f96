"""Compare a small convolutional backbone with the default MLP, on MNIST.

python -m benchmarks.backbone --data-dir DIR
"""

import argparse
import time
from pathlib import Path

import pandas as pd
from torch import Tensor, nn

from benchmarks.datasets import make_task
from benchmarks.robustness import fit_pipeline, print_table
from sklearn_acl import ThreatModel, make_adversarial_scorer


class PixelContrast(nn.Module):
    """Shrink edits of dark and light pixels, as the MLP's column maps do."""

    def forward(self, pixels: Tensor) -> Tensor:
        return (12 * (pixels - 0.5)).sigmoid()


def convolutional(n_features: int, n_components: int) -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 64),
        nn.ReLU(),
        nn.Linear(64, n_components),
    )


def contrast_first(n_features: int, n_components: int) -> nn.Module:
    return nn.Sequential(PixelContrast(), *convolutional(n_features, n_components))


MODELS = {
    "Default MLP": {},
    # Scaling each pixel by itself would spoil what a kernel shares between them.
    "Convolutional": {"backbone": convolutional, "standardize": False},
    "The same, after a sigmoid": {"backbone": contrast_first, "standardize": False},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--test-rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    task = make_task("mnist", args.data_dir, seed=args.seed)
    X, y = task.X_test[: args.test_rows], task.y_test[: args.test_rows]
    attacked = make_adversarial_scorer(
        "accuracy", epsilon=task.epsilon, threat=ThreatModel(bounds=task.bounds)
    )
    rows = {}
    for name, params in MODELS.items():
        start = time.process_time()
        model = fit_pipeline(task, args.seed, **params)
        rows[name] = {
            "Fit, CPU seconds": f"{time.process_time() - start:.0f}",
            "Clean accuracy": f"{model.score(X, y):.3f}",
            "Attacked accuracy": f"{attacked(model, X, y):.3f}",
        }
    print_table(f"MNIST at ε = {task.epsilon}", "Backbone", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
