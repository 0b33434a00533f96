"""Progress is shown only when asked for, and a fit that stops leaves nothing behind."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback

from sklearn_acl import TrainingRecorder

from ..helpers import blobs, small_encoder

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


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_pipeline_whose_refit_stops_cannot_predict(error):
    encoder = small_encoder()
    model = make_pipeline(StandardScaler(), encoder, LogisticRegression()).fit(X, y)
    encoder.set_params(callbacks=[Stop(error)])
    with pytest.raises(error):
        model.fit(X + 5, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert vars(encoder).keys() == vars(small_encoder()).keys()


@pytest.mark.parametrize("step", [small_encoder(), TrainingRecorder()])
def test_bad_input_leaves_a_step_as_it_was(step):
    with pytest.raises(ValueError, match="120"):
        step.fit(X, y[:5])
    with pytest.raises(NotFittedError):
        step.transform(X)
    before = dict(vars(step.fit(X, y)))
    with pytest.raises(ValueError, match="120"):
        step.fit(X[:, :2], y[:5])
    assert all(vars(step)[name] is value for name, value in before.items())
