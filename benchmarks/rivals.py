"""What an expert would build by hand: the models that the encoder has to beat.

Each takes a task and a seed, and returns a function from rows to logits. All but the
linear ones and the trees train the same (256, 128) ReLU network.
"""

import contextlib
import copy
import io
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler
from sklearn.semi_supervised import LabelSpreading
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.datasets import UNLABELED, Task
from benchmarks.judge import Model, box

UPDATES = 1_000
BATCH_SIZE = 128
PGD_STEPS = 5
L1_WEIGHT = 1e-4
TRADES_WEIGHT = 3.0
UPDATES_PER_CHECK = 50

Loss = Callable[[nn.Module, Tensor, Tensor, Task], Tensor]


def art(task: Task, seed: int, updates: int = UPDATES) -> nn.Module:
    """Train with the Adversarial Robustness Toolbox, on the labelled rows."""
    # ART is slow to import, and the other rivals run without it.
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    X, y = _labeled_rows(task)
    network = _mlp(task, seed)
    np.random.seed(seed)  # noqa: NPY002 (ART draws from the global generator)
    classifier = PyTorchClassifier(
        network,
        loss=nn.CrossEntropyLoss(),
        optimizer=torch.optim.Adam(network.parameters(), lr=1e-3),
        input_shape=X.shape[1:],
        nb_classes=task.n_classes,
        clip_values=task.bounds,
        device_type="cpu",
    )
    trainer = AdversarialTrainerMadryPGD(
        classifier,
        nb_epochs=max(1, round(updates / math.ceil(len(y) / BATCH_SIZE))),
        batch_size=BATCH_SIZE,
        eps=task.epsilon,
        eps_step=task.epsilon / 4,
        max_iter=10,
    )
    # The attack's default batch of 32 would slow ART down for no reason.
    trainer.attack.set_params(batch_size=BATCH_SIZE, verbose=False)
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bars have no switch
        trainer.fit(X, np.eye(task.n_classes, dtype=np.float32)[y])
    return network.eval()


def madry(task: Task, seed: int, updates: int = UPDATES) -> nn.Module:
    """Train on attacked rows (Madry et al. 2018), with a tuned schedule."""
    return _train(_mlp(task, seed), _madry_loss, task, updates, peak_rate=1e-2)


def trades(task: Task, seed: int, updates: int = UPDATES) -> nn.Module:
    """Train with the TRADES loss (Zhang et al. 2019), on the same schedule."""
    return _train(_mlp(task, seed), _trades_loss, task, updates, peak_rate=1e-2)


def linear_madry(task: Task, seed: int, updates: int = UPDATES) -> nn.Module:
    """Train one linear layer on attacked rows."""
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(task.X_train.shape[1], task.n_classes))
    # A single layer needs larger weights, and so larger steps, than a deep network.
    return _train(network, _madry_loss, task, updates, peak_rate=5e-2)


def self_logistic(task: Task, seed: int, updates: int = UPDATES) -> nn.Module:
    """Self-train (after Carmon et al. 2019) on labels from logistic regression."""
    return madry(_label_by_logistic(task), seed, updates)


def self_spreading(task: Task, seed: int, updates: int = UPDATES) -> nn.Module:
    """Self-train on labels spread over the graph of nearest neighbours."""
    teacher = LabelSpreading(kernel="knn", n_neighbors=10, alpha=0.9, max_iter=1_000)
    guesses = teacher.fit(task.X_train, task.y_train).transduction_
    return madry(_fill_labels(task, guesses), seed, updates)


def linear_self_logistic(task: Task, seed: int, updates: int = UPDATES) -> nn.Module:
    """Self-train one linear layer on labels from logistic regression."""
    return linear_madry(_label_by_logistic(task), seed, updates)


def plain_logistic(task: Task, seed: int) -> nn.Module:
    """Fit an undefended logistic regression of two classes, on the labelled rows."""
    model = LogisticRegression(max_iter=1_000).fit(*_labeled_rows(task))
    return _two_logits(model.coef_[0], model.intercept_[0])


def robust_logistic(task: Task, seed: int) -> nn.Module:
    """Fit logistic regression with C = 1 on its exact worst case, margin − ε‖w‖₁."""
    X, y = _labeled_rows(task)
    signs = 2.0 * y[:, None] - 1
    # The weights are split into their positive and negative parts, which makes the
    # worst margin linear in the parameters. The intercept comes last.
    design = np.hstack([signs * X - task.budget, -signs * X - task.budget, signs])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        margins, parts = design @ parameters, np.append(parameters[:-1], 0)
        loss = np.logaddexp(0, -margins).sum() + parts @ parts / 2
        return loss, parts - expit(-margins) @ design

    bounds = [(0, None)] * (2 * X.shape[1]) + [(None, None)]
    best = minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    positive, negative = np.split(best[:-1], 2)
    return _two_logits(positive - negative, best[-1])


def early_stopped_madry(task: Task, seed: int) -> nn.Module:
    """Keep madry's weights of the best adversarial AUC on a fifth of the rows."""
    X, X_held, y, y_held = train_test_split(
        task.X_train,
        task.y_train,
        test_size=0.2,
        stratify=task.y_train,
        random_state=seed,
    )
    network, checkpoints = _mlp(task, seed), []
    task = replace(task, X_train=X, y_train=y)
    for update in _updates(network, _madry_loss, task, UPDATES, peak_rate=1e-2):
        if update % UPDATES_PER_CHECK == 0:
            attacked = _pgd(network, torch.tensor(X_held), torch.tensor(y_held), task)
            scores = network(attacked).detach().diff().flatten()
            checkpoints.append((roc_auc_score(y_held, scores), copy.deepcopy(network)))
    return max(checkpoints, key=lambda checkpoint: checkpoint[0])[1].eval()


def monotone_boosting(signs: np.ndarray, seed: int) -> HistGradientBoostingClassifier:
    """Return the unfitted trees of every monotone rival."""
    return HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_depth=4,
        max_iter=150,
        l2_regularization=1,
        early_stopping=False,
        monotonic_cst=signs,
        random_state=seed,
    )


def monotone(task: Task, seed: int, spread: bool = False) -> Model:
    """Fit monotone boosted trees on rows moved to their worst corner.

    A movable column gets the sign of its own AUC minus a half. With `spread`, each
    row's budget is drawn uniformly from 0 to 2ε.
    """
    X, y = _labeled_rows(task)
    aucs = np.array([roc_auc_score(y, column) for column in X.T])
    signs = np.where(aucs < 0.5, -1, 1) * (task.budget > 0)
    shares = np.random.default_rng(seed).uniform(0, 2, len(y)) if spread else 1
    moves = np.outer(shares * (1 - 2 * y), signs * task.budget)
    trees = monotone_boosting(signs, seed).fit(X + moves.astype(X.dtype), y)

    def scores(x: Tensor) -> Tensor:
        margins = torch.from_numpy(trees.decision_function(x.detach().numpy()))
        return torch.stack([torch.zeros_like(margins), margins], dim=1)

    scores.signs = signs  # with which the judge needs no search
    return scores


def self_monotone(task: Task, seed: int) -> Model:
    """Self-train on labels from logistic regression, in the labels' proportions."""
    X, y = _labeled_rows(task)
    teacher = LogisticRegression(max_iter=1_000).fit(X, y)
    scores = teacher.decision_function(task.X_train)
    guesses = scores > np.quantile(scores, 1 - y.mean())
    return monotone(_fill_labels(task, guesses), seed)


def groot(task: Task, seed: int) -> Model:
    """Fit GROOT's robust forest (Vos and Verwer 2021), from the package groot-trees."""
    # Release 0.0.17 takes `iterable` from a module that numpy 2 dropped.
    sys.modules.setdefault("numpy.lib.function_base", np)
    from groot.model import GrootRandomForestClassifier

    X, y = _labeled_rows(task)
    scaler = MinMaxScaler().fit(X.astype(np.float64))
    forest = GrootRandomForestClassifier(
        n_estimators=50,
        max_depth=8,
        min_samples_leaf=5,
        attack_model=(task.budget * scaler.scale_).tolist(),
        random_state=seed,
    ).fit(scaler.transform(X.astype(np.float64)), y)

    def scores(x: Tensor) -> Tensor:
        rows = scaler.transform(x.detach().double().numpy())
        return torch.from_numpy(forest.predict_proba(rows))  # they rank as logits do

    return scores


def _two_logits(weights: np.ndarray, intercept: float) -> nn.Module:
    layer = nn.Linear(len(weights), 2).requires_grad_(False)
    layer.weight[0], layer.bias[0] = 0, 0
    layer.weight[1], layer.bias[1] = torch.from_numpy(weights), float(intercept)
    return layer


def _labeled_rows(task: Task) -> tuple[np.ndarray, np.ndarray]:
    labeled = task.y_train != UNLABELED
    return task.X_train[labeled], task.y_train[labeled]


def _label_by_logistic(task: Task) -> Task:
    teacher = LogisticRegression(max_iter=1_000).fit(*_labeled_rows(task))
    return _fill_labels(task, teacher.predict(task.X_train))


def _fill_labels(task: Task, guesses: np.ndarray) -> Task:
    y = np.where(task.y_train == UNLABELED, guesses, task.y_train)
    return replace(task, y_train=y)


def _mlp(task: Task, seed: int) -> nn.Sequential:
    torch.manual_seed(seed)  # also decides the batches and the attack's starts
    return nn.Sequential(
        nn.Linear(task.X_train.shape[1], 256),
        nn.ReLU(),
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Linear(128, task.n_classes),
    )


def _train(
    network: nn.Sequential, loss: Loss, task: Task, updates: int, peak_rate: float
) -> nn.Module:
    for _ in _updates(network, loss, task, updates, peak_rate):
        pass
    return network.eval()


def _updates(
    network: nn.Sequential, loss: Loss, task: Task, updates: int, peak_rate: float
) -> Iterator[int]:
    """Run one cycle of Adam, with ℓ1 on the first layer, and count the updates."""
    X, y = map(torch.from_numpy, _labeled_rows(task))
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, peak_rate, updates)
    for update, rows in enumerate(islice(_batches(len(y)), updates), start=1):
        penalty = L1_WEIGHT * network[0].weight.abs().sum()
        optimizer.zero_grad()
        (loss(network, X[rows], y[rows], task) + penalty).backward()
        optimizer.step()
        schedule.step()
        yield update


def _batches(n_rows: int) -> Iterator[Tensor]:
    """Yield shuffled batches for ever, all full so that every update counts."""
    size = min(BATCH_SIZE, n_rows)
    while True:
        yield from torch.randperm(n_rows)[: n_rows - n_rows % size].split(size)


def _madry_loss(network: nn.Module, x: Tensor, y: Tensor, task: Task) -> Tensor:
    return F.cross_entropy(network(_pgd(network, x, y, task)), y)


def _trades_loss(network: nn.Module, x: Tensor, y: Tensor, task: Task) -> Tensor:
    clean = network(x).log_softmax(dim=1)
    # Cross-entropy against the clean prediction has the KL divergence's gradient.
    attacked = network(_pgd(network, x, clean.detach().exp(), task)).log_softmax(dim=1)
    divergence = F.kl_div(attacked, clean, reduction="batchmean", log_target=True)
    return F.nll_loss(clean, y) + TRADES_WEIGHT * divergence


def _pgd(network: nn.Module, x: Tensor, target: Tensor, task: Task) -> Tensor:
    """Climb the cross-entropy in steps of ε/2, from a random start."""
    low, high = box(x, task)
    x = (x - task.epsilon).lerp(x + task.epsilon, torch.rand_like(x)).clamp(low, high)
    for _ in range(PGD_STEPS):
        loss = F.cross_entropy(network(x.requires_grad_()), target, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, x)
        x = x.detach().add(gradient.sign(), alpha=task.epsilon / 2).clamp(low, high)
    return x
