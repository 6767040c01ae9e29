"""The predicted padding decisions, against those that an H100 timed."""

import collections

import whole_models

from pytest_padmm.audit.ranking import kernels
from pytest_padmm.cost.price import estimate
from pytest_padmm.cost.price.rates import rates_for
from pytest_padmm.rules import policy
from pytest_padmm.rules.gpus import GPUS
from pytest_padmm.rules.signature import Signature


def test_most_decisions_that_matter_are_predicted():
    """Of matmuls that take half a millisecond unpadded. Smaller ones follow the host's speed."""
    rates, outcomes = rates_for(GPUS["sm_90"]), collections.Counter()
    for step in whole_models.h100()["steps"].values():
        for key, (plain_ms, padded_ms) in step.get("timings", {}).items():
            matmul = kernels.kernel_for_signature(
                eval(key, {"Signature": Signature})[1], rates, False
            )
            if plain_ms > 0.5:
                was_padded = plain_ms > policy.DEFAULT_MULTIPLIER * padded_ms
                outcomes[was_padded, estimate.is_likely_padded(matmul, rates)] += 1
    print(dict(outcomes))
    for was_padded in (True, False):
        assert outcomes[was_padded, was_padded] > 9 * outcomes[was_padded, not was_padded]
