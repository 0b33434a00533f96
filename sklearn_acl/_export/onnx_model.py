"""A whole fitted classifier as one ONNX model."""

from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator

from .._typing import TableLike

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(estimator: BaseEstimator, X: TableLike) -> "ModelProto":
    """Export a fitted classifier, Pipeline or search to ONNX.

    The model computes in float64. Before it is returned, onnxruntime runs it on `X`,
    and its probabilities must be within 1e-4 of `predict_proba`. It needs the `onnx`
    extra, and not torch.

    Parameters
    ----------
    estimator : fitted classifier
        It may hold the encoder or not.
    X : DataFrame, array or sparse matrix of shape (n_samples, n_features)
        Sample rows, such as the training rows. They set the inputs' names and types.

    Returns
    -------
    model : onnx.ModelProto
        A frame gives one input of shape (n, 1) for each column, under its name. Any
        other `X` gives one dense input, "X", of shape (n, n_features). A missing value
        is NaN among numbers, and "", "nan", "None" or "<NA>" among strings.
        The outputs are "label", of shape (n,), which follows a tuned or fixed
        threshold, and "probabilities", of shape (n, n_classes). A classifier that has
        no `predict_proba` gives "scores", its `decision_function`, in their place.
        A row that the estimator would raise on gets NaN scores, and a label that is no
        class: NaN, "", or the first of -1, -2, ... that is free. An encoder's unknown
        category fails the run instead, as does any such row if labels are booleans.

    Raises
    ------
    UnsupportedError
        If a step cannot be exported, or its export gives other results. It is named.

    Examples
    --------
    >>> import numpy as np
    >>> from onnxruntime import InferenceSession
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = np.array([[0.0], [1.0]])
    >>> exported = to_onnx(LogisticRegression().fit(X, [0, 1]), X)
    >>> session = InferenceSession(exported.SerializeToString())
    >>> labels, probabilities = session.run(None, {"X": X})
    >>> labels.tolist()
    [0, 1]
    """
    try:
        from .onnx_graph import export
    except ModuleNotFoundError as error:
        raise ImportError(
            f"to_onnx needs {error.name}. Install this package's onnx extra: "
            'pip install "sklearn-acl[onnx]".'
        ) from error
    return export(estimator, X)
