"""An attack shows its progress only when asked to."""

import pytest
from sklearn.linear_model import LogisticRegression

from sklearn_acl import GradientAttack, QueryAttack, ThreatModel, adversarial_examples

from ..helpers import blobs

X, y = blobs()


@pytest.mark.parametrize("attack", [GradientAttack, QueryAttack])
def test_a_verbose_attack_counts_every_row(attack, capfd):
    model, threat = LogisticRegression().fit(X, y), ThreatModel(classes=[1])
    adversarial_examples(model, X, y, epsilon=1, threat=threat, attack=attack())
    assert capfd.readouterr() == ("", "")
    adversarial_examples(
        model, X, y, epsilon=1, threat=threat, attack=attack(verbose=True)
    )
    assert "Attacking: 100%" in capfd.readouterr().err.split("\r")[-1]
