"""A slice of an H100 may have fewer SMs than the cost model's GPC."""

from dataclasses import replace

import pytest

from tritongemm.policy import Problem, target_named
from tritongemm.policy.choice import ranking
from tritongemm.policy.problem import Fusion


@pytest.mark.parametrize("sms", [5, 14, 16])
def test_every_candidate_has_a_wave_of_work(sms):
    ranked = ranking(Problem.dense(16, 64, 4096), Fusion(), replace(target_named("sm90"), sms=sms))
    assert any(each.split.cluster for each in ranked)
    assert all(each.demand.waves >= 1 for each in ranked)
