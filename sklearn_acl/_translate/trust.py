"""Say why a step may not compute what its class is known to.

A step is trusted if it takes from a known class every method that can bear on its
output, private ones too. Any other may guide an attack, but proves nothing.
"""

from inspect import getattr_static

from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

from .dispatch import sampling_pipelines, steps_of, translate, unwrap

_OUTPUT_METHODS = (
    "transform",
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
)
# Overriding these changes what a step learns or how it is shown, not what it computes.
_HARMLESS_PREFIXES = (
    "__",
    "fit",
    "_fit",
    "partial_fit",
    "_partial_fit",
    "inverse_",
    "score",
    "set_",
    "get_params",
    "_get_param_names",
    "_validate_params",
    "_validate_estimator",
    "_validate_y",
    "_more_tags",
    "feature_importances_",
    "get_feature_names_out",
    "get_metadata_routing",
    "_repr",
)


def why_untrusted(step: object, *known: type) -> list[str]:
    """Say which methods a step overrides, of the nearest known class it derives from.

    The classes are by default those of the transformers and wrappers that can be
    translated. Nothing is assumed of a step that derives from none, so it has no fault.
    """
    if step is None or isinstance(step, str):
        return []
    kinds = known or (*unwrap.registry, *translate.registry, *sampling_pipelines())
    ancestors = type(step).__mro__
    base = next((kind for kind in ancestors if kind in kinds), object)
    if base is not object:
        subclasses = set(ancestors) - set(base.__mro__)
        defined = {name for subclass in subclasses for name in vars(subclass)}
        defined |= {name for name, value in vars(step).items() if callable(value)}
        methods = [name for name in sorted(defined) if _bears_on_output(base, name)]
    elif not known and unwrap(step) is not None:  # a search, of whichever library
        base, methods = GridSearchCV, list(_OUTPUT_METHODS)
    else:
        return []
    changed = [
        name
        for name in methods
        if getattr_static(step, name, None) is not getattr_static(base, name, None)
    ]
    return [f"{type(step).__name__} overrides {', '.join(changed)}"] if changed else []


def why_wrappers_untrusted(estimator: object) -> list[str]:
    """Say why the wrappers in an estimator may not just run their steps in turn."""
    steps = steps_of(estimator, wrappers=True)
    return [why for s in steps if unwrap(s) is not None for why in why_untrusted(s)]


def _bears_on_output(base: type, name: str) -> bool:
    # A FrozenEstimator has no output methods of its own, but hands calls on.
    is_forwarded = base is FrozenEstimator and name in _OUTPUT_METHODS
    if is_forwarded or name in ("__getattr__", "__getattribute__"):
        return True
    method = getattr_static(base, name, None)
    return (
        hasattr(method, "__get__")
        and not getattr(method, "__isabstractmethod__", False)
        and not name.startswith(_HARMLESS_PREFIXES)
    )
