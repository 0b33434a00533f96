"""Progress is shown only when asked for, and a fit that stops leaves nothing behind."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from skorch.callbacks import Callback

from sklearn_acl import GradientAttack, QueryAttack, ThreatModel, adversarial_examples

from .helpers import blobs, small_encoder

X, y = blobs()
FEW = np.where(np.arange(len(y)) < 20, y, np.nan)


class Stop(Callback):
    def __init__(self, error):
        self.error = error

    def on_epoch_end(self, net, **kwargs):
        raise self.error


@pytest.mark.parametrize(
    ("labels", "stage"),
    [(y, "Training"), (FEW, "Guessing labels"), (None, "Finding neighbours")],
)
def test_a_verbose_fit_shows_each_stage_and_gives_the_same_model(labels, stage, capfd):
    silent = small_encoder().fit(X, labels)
    assert capfd.readouterr() == ("", "")
    verbose = small_encoder(verbose=1).fit(X, labels)
    shown = capfd.readouterr().err
    assert f"{stage}: 100%" in shown
    assert f"epoch 10, loss {verbose.loss_curve_[-1]:.4f}" in shown
    assert verbose.loss_curve_ == silent.loss_curve_


@pytest.mark.parametrize("attack", [GradientAttack, QueryAttack])
def test_a_verbose_attack_counts_every_row(attack, capfd):
    model, threat = LogisticRegression().fit(X, y), ThreatModel(classes=[1])
    adversarial_examples(model, X, y, epsilon=1, threat=threat, attack=attack())
    assert capfd.readouterr() == ("", "")
    adversarial_examples(
        model, X, y, epsilon=1, threat=threat, attack=attack(verbose=True)
    )
    assert "Attacking: 100%" in capfd.readouterr().err.split("\r")[-1]


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_stopped_fit_leaves_the_encoder_as_it_was(error):
    encoder = small_encoder(callbacks=[Stop(error)])
    with pytest.raises(error):
        encoder.fit(X, y)
    with pytest.raises(NotFittedError):
        encoder.transform(X)

    expected = encoder.set_params(callbacks=None).fit_transform(X, y)
    before = dict(vars(encoder.set_params(callbacks=[Stop(error)])))
    with pytest.raises(error):
        encoder.fit(X[:, :2], 1 - y)
    assert all(value is before[name] for name, value in vars(encoder).items())
    np.testing.assert_array_equal(encoder.transform(X), expected)
