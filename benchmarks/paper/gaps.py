"""One run of Figure 1 or 2: train on one half of the rows, and attack both halves."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sklearn.decomposition import PCA

from sklearn_acl import AdversarialContrastiveEncoder, ThreatModel

from .data import Split, make_split
from .design import (
    ATTACK_STEPS,
    IMAGES,
    N_NEGATIVES,
    RECIPE,
    VARIANTS,
    Protocol,
    Setting,
    projected_dimension,
)
from .measures import (
    Attacker,
    adversarial_auc,
    adversarial_risk,
    class_means,
    draw_tuples,
)
from .network import Network, differentiable


@dataclass(frozen=True)
class GapRun:
    """A repeat trains on each half in turn, and scores the same tuples both times.

    So every tuple is scored by a model that saw its rows and by one that did not, and
    the luck of which half is easier cancels in the mean of the two gaps.
    """

    protocol: Protocol
    data_dir: Path | None
    dataset: str
    repeat: int
    half: int
    variant: str

    @property
    def key(self) -> dict[str, Any]:
        """The columns that tell this run from every other."""
        names = "dataset", "repeat", "half", "variant"
        return {name: getattr(self, name) for name in names}

    @property
    def setting(self) -> Setting:
        return self.protocol.settings[self.dataset]

    def measure(self) -> dict[str, Any]:
        split, encoder = self.fit()
        width = split.X_train.shape[1]
        return {
            "n_train": len(split.y_train),
            "dimension": getattr(encoder.preprocessor, "n_components", width),
            "epsilon": encoder.epsilon,
            "l1_lambda": encoder.l1_lambda,
        } | self.score(split, encoder)

    def fit(self) -> tuple[Split, AdversarialContrastiveEncoder]:
        """Return the rows that are attacked, and the encoder that reads them."""
        setting, variant, pca = self.setting, VARIANTS[self.variant], None
        split = make_split(
            self.dataset, self.data_dir, setting.n_rows, self.repeat, self.half
        )
        if variant.projects:
            width = projected_dimension(*split.X_train.shape)
            pca = PCA(width, random_state=self.repeat)
        if variant.attacks_projection:
            split, pca = split.project(pca), None
        encoder = AdversarialContrastiveEncoder(
            **RECIPE,
            backbone=Network if self.dataset in IMAGES else "linear",
            batch_size=setting.batch_size,
            max_iter=setting.max_iter,
            l1_lambda=setting.l1_lambda * variant.regularizes,
            epsilon=setting.epsilon,
            threat=ThreatModel(bounds=split.bounds),
            preprocessor=pca,
            max_reference_rows=0,
            random_state=self.repeat,
        )
        return split, encoder.fit(split.X_train, split.y_train)

    def score(
        self, split: Split, encoder: AdversarialContrastiveEncoder
    ) -> dict[str, float]:
        embed = differentiable(encoder)
        means = class_means(embed, split.X_train, split.y_train)
        attacker = Attacker(self.setting.epsilon, split.bounds, ATTACK_STEPS)
        of_head = attacker if self.dataset in IMAGES else replace(attacker, n_steps=1)
        scores = {}
        for side, X, y, half in (
            ("train", split.X_train, split.y_train, self.half),
            ("test", split.X_test, split.y_test, 1 - self.half),
        ):
            seed = 2 * self.repeat + half
            tuples = draw_tuples(y, self.setting.n_tuples, N_NEGATIVES, seed)
            scores[f"{side}_risk"] = adversarial_risk(
                embed, X, tuples, attacker, encoder.temperature
            )
            scores[f"{side}_auc"] = adversarial_auc(embed, means, X, y, tuples, of_head)
        return scores


def gap_runs(
    protocol: Protocol, data_dir: Path | None, datasets: list[str]
) -> list[GapRun]:
    """List the runs repeat by repeat, so that an early stop favours no data set."""
    runs = [
        GapRun(protocol, data_dir, dataset, repeat, half, variant)
        for dataset in datasets
        for repeat in range(protocol.settings[dataset].n_repeats)
        for half in (0, 1)
        for variant in VARIANTS
    ]
    return sorted(runs, key=lambda run: (run.repeat + 1) / run.setting.n_repeats)
