"""scikit-learn's own checks, of which only weights as repeated rows may fail."""

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.utils import estimator_checks

from sklearn_acl import AdversarialContrastiveEncoder, LabeledOnly, TrainingRecorder

from ..helpers import small_encoder

TRANSFORMERS = [
    AdversarialContrastiveEncoder(max_iter=2, random_state=0),
    small_encoder(max_iter=2, backbone="linear"),
    TrainingRecorder(),
]


def expected_failures(estimator):
    if not isinstance(estimator, AdversarialContrastiveEncoder):
        return {}
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": "minibatches differ"
        for kind in ("dense", "sparse")
    }


@estimator_checks.parametrize_with_checks(
    [*TRANSFORMERS, LabeledOnly(LogisticRegression(), unlabeled=None)],
    expected_failed_checks=expected_failures,
)
@pytest.mark.filterwarnings("default")  # the checks feed nonsense on purpose
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=["mlp", "linear", "recorder"])
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_feature_name_and_output_checks(transformer, name):
    getattr(estimator_checks, name)(type(transformer).__name__, transformer)
