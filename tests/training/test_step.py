"""An update is made of tensors alone, and skorch's callbacks work around it."""

import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, LRScheduler
from torch.overrides import TorchFunctionMode

from sklearn_acl import ThreatModel

from ..fake_gpu import FakeGpu
from ..helpers import blobs, orders, orders_preprocessor, small_encoder

TO_OR_FROM_HOST = {"item", "tolist", "numpy", "__bool__", "__float__", "__int__"}
TO_OR_FROM_HOST |= {"tensor", "as_tensor", "rand", "randn", "randperm", "nonzero"}
SWITCHES = ThreatModel(categories={"country": ["de", "fr"]}, classes=["fraud"])


class CountCalls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.calls[func.__name__] += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("data", "params"),
    [
        (blobs(n_classes=3), {"column_maps": True}),
        (blobs(), {"threat": ThreatModel(norm=2), "noise": 0.5}),
        (blobs(), {"loss": "hinge"}),
        (orders(), {"preprocessor": orders_preprocessor(), "threat": SWITCHES}),
    ],
    ids=["maps", "l2", "pairs", "switches"],
)
def test_more_updates_in_an_epoch_take_no_more_trips_to_the_host(data, params):
    def calls(batch_size):
        encoder = small_encoder(batch_size=batch_size, max_iter=1, **params)
        with FakeGpu(), CountCalls() as mode:
            encoder.set_params(device="cuda").fit(*data)
        return mode.calls

    extra = calls(15) - calls(60)
    assert extra["backward"] >= 6
    assert not TO_OR_FROM_HOST & extra.keys()


class WatchRate(Callback):
    def __init__(self, record):
        self.record = record

    def on_epoch_begin(self, net, **kwargs):
        self.record(net.optimizer_.param_groups[-1]["lr"])


def test_a_scheduler_takes_the_place_of_the_default_schedule():
    rates, halving = [], LRScheduler("StepLR", step_size=1, gamma=0.5)
    callbacks = [("halving", halving), WatchRate(lambda rate: rates.append(rate))]
    small_encoder(callbacks=callbacks, learning_rate=0.004, max_iter=3).fit(*blobs())
    np.testing.assert_allclose(rates, [0.004, 0.002, 0.001])


def test_a_callback_that_needs_validation_rows_is_refused_with_the_fix():
    with pytest.raises(ValueError, match=r"EarlyStopping.*monitor='train_loss'"):
        small_encoder(callbacks=[EarlyStopping()]).fit(*blobs())


def test_a_cyclic_scheduler_drives_the_default_solver():
    rates = []
    cycle = LRScheduler("CyclicLR", base_lr=0.001, max_lr=0.003, step_size_up=2)
    callbacks = [cycle, WatchRate(lambda rate: rates.append(rate))]
    small_encoder(callbacks=callbacks, max_iter=4).fit(*blobs())
    np.testing.assert_allclose(rates, [0.001, 0.002, 0.003, 0.002])


def test_early_stopping_given_as_a_class_watches_the_training_loss():
    encoder = small_encoder(callbacks=[EarlyStopping], max_iter=300, learning_rate=0.05)
    assert 5 < encoder.set_params(schedule="constant").fit(*blobs()).n_iter_ < 300


def test_a_checkpoint_brings_back_the_model_of_its_epoch(tmp_path):
    def embed(max_iter, *callbacks):
        params = {"schedule": "constant", "max_iter": max_iter, "callbacks": callbacks}
        return small_encoder(**params).fit_transform(*blobs(n_classes=3))

    def first_epoch(net):
        return len(net.history) == 1

    # The rows' order and the first epoch's class means do not depend on max_iter.
    restored = embed(5, Checkpoint(first_epoch, dirname=tmp_path, load_best=True))
    assert np.abs(restored - embed(1)).max() < 0.02 * np.abs(restored - embed(5)).max()
    embed(2, Checkpoint(dirname=tmp_path, f_pickle="net.pickle"))
    net = pickle.loads((tmp_path / "net.pickle").read_bytes())
    assert len(net.history) == 2
    assert net.objective is None  # which holds the rows


def test_a_default_device_is_ignored_and_kept():
    X, y = orders()
    encoder = small_encoder(preprocessor=orders_preprocessor(), column_maps=True)
    expected = encoder.fit_transform(X, y)
    with torch.device("meta"):
        np.testing.assert_array_equal(encoder.fit_transform(X, y), expected)
        assert torch.empty(0).is_meta


def test_a_device_without_float64_is_refused():
    class NoFloat64(TorchFunctionMode):
        """Answers for "mps" as a Mac does."""

        def __torch_function__(self, func, types, args=(), kwargs=None):
            kwargs = kwargs or {}
            if str(kwargs.get("device")) != "mps":
                return func(*args, **kwargs)
            if kwargs.get("dtype") == torch.float64:
                raise TypeError("The MPS framework doesn't support float64.")
            return func(*args, **kwargs | {"device": "cpu"})

    with NoFloat64(), pytest.raises(ValueError, match=r"device='mps'.*float64"):
        small_encoder(device="mps").fit(*blobs())
