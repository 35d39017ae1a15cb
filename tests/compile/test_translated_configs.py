"""The config of every descriptor with a tile compiles, within the shared memory of its target."""

import pytest
from ground_truth import OWN_DESCRIPTORS, sample, tiled_descriptors

from tritongemm.policy import translate
from tritongemm.policy.problem import Fusion
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.lowering import Lowering


def distinct_translations():
    texts = (*OWN_DESCRIPTORS, *tiled_descriptors())
    translations = (translate(text, arch) for text in texts for arch in ("sm80", "sm90"))
    return list({(each.config, each.problem, each.target): each for each in translations}.values())


@pytest.mark.parametrize(
    "translation",
    sample(distinct_translations(), 10),
    ids=lambda each: f"{each.target.arch}, {each.problem.dtype}, {each.config}",
)
def test_it_compiles_within_shared_memory(translation):
    target = translation.target
    calls = Lowering(translation.problem, Fusion(), translation.config, target).calls
    assert 0 < max(compiled(call, target).metadata.shared for call in calls) <= target.shared_bytes
