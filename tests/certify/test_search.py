"""What the branch and bound tells its caller while it runs."""

import numpy as np

from sknest._certify.ensemble import EnclosedEnsemble
from sknest._certify.goal import Goal
from sknest._certify.lipschitz import EuclideanConstant
from sknest._certify.search import BranchAndBound
from sknest._certify.target import FunctionValues, SampledTarget
from tests.certify.test_certify import trained, wave


def test_each_round_reports_the_bound_and_the_worst_error():
    box = np.array([[0.0, 1.0]])
    target = SampledTarget(FunctionValues(wave, ()), EuclideanConstant(2), box)
    reports = []
    goal = Goal(1e-4, report=lambda bound, worst: reports.append((bound, worst)))
    with np.errstate(all="ignore"):
        search = BranchAndBound(
            EnclosedEnsemble(trained(1)._store.ensemble, box), target, goal, 10**5
        )
        search.run()
    bounds, worst_errors = np.transpose(reports)
    assert len(reports) > 2
    assert bounds[0] > bounds[-1] == search.error_bound
    assert (np.diff(worst_errors) >= 0).all()
    assert 0 < worst_errors[-1] <= search.worst_error
