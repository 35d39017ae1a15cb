"""Models of the CUTLASS and CK templates that say which thread touches which element, and in which bank."""

from tritongemm.policy.layouts.banks import WarpAccess
from tritongemm.policy.layouts.flatmm import FlatOrder, TileFlatmmShape
from tritongemm.policy.layouts.model import Model
from tritongemm.policy.layouts.shared_store import GemmSharedStoreIteratorDTraits
from tritongemm.policy.layouts.staged import StagedBand
from tritongemm.policy.layouts.thread_map import DefaultThreadMapWmmaTensorOp, OutputThreadMap
from tritongemm.policy.layouts.tile_iterator import TileIteratorTensorOp
from tritongemm.policy.layouts.volta import VoltaCrosswise, VoltaCrosswiseIterator

__all__ = [
    "DefaultThreadMapWmmaTensorOp",
    "FlatOrder",
    "GemmSharedStoreIteratorDTraits",
    "Model",
    "OutputThreadMap",
    "StagedBand",
    "TileFlatmmShape",
    "TileIteratorTensorOp",
    "VoltaCrosswise",
    "VoltaCrosswiseIterator",
    "WarpAccess",
]
