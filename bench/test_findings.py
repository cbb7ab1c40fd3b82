"""Whether the page's findings keep their word in long seeded simulations."""

import pytest

from tests.cli import findings_simulation

ROUNDS = 200


@pytest.mark.parametrize("name", findings_simulation.HEALTHY)
def test_false_findings(record, name):
    share = findings_simulation.false_findings(name, ROUNDS) / ROUNDS
    record(f"Healthy logs with a finding on their page: {name}", f"{share:.1%}")
    assert share <= 0.1


def test_a_fall_in_one_group(record):
    share = findings_simulation.falls_found(ROUNDS) / ROUNDS
    record("A fall in one group's F1 that the page names", f"{share:.1%}")
    assert share >= 0.7
