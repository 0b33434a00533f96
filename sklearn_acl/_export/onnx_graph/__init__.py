"""Build the ONNX graph of a fitted classifier, and check it in onnxruntime.

skl2onnx converts one numeric step at a time. This package connects those steps, and
adds what skl2onnx lacks or gets wrong: missing strings, mixed column types, wrappers,
thresholds, float64 trees and the steps that `_translate` turns into layers. It
registers nothing with skl2onnx, whose registry is shared with the user.
"""

from .model import export

__all__ = ["export"]
