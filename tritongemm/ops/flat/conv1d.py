"""The flat form of Hugging Face's `Conv1D`. Only a model that has one makes us import transformers."""

from transformers.pytorch_utils import Conv1D

from tritongemm.ops.flat.layers import FlatLayer, FlatLinear


@FlatLinear.register
class FlatConv1D(FlatLayer, Conv1D):
    """It does not derive from `nn.Linear`, by which PEFT would take its weight to be [N, K]."""

    original, transposed = Conv1D, True
    __repr__ = FlatLayer.__repr__
