import pytest
from scipy.stats import binomtest

from tests.cli.support import LABELS, write


def log(**groups):
    """Each group is its number of right and wrong rows."""
    rows = "".join(f"1,1,{name}\n" * right + f"1,0,{name}\n" * wrong for name, (right, wrong) in groups.items())
    write("log", "label,guess,g\n" + rows)


def fired(cli, *rules):
    outcome = cli("eval log", LABELS, "--group g --json", *(f"--alert '{rule}'" for rule in rules))
    alerts = outcome.json["alerts"]
    assert outcome.status == bool(alerts)
    return [alert["group"] for alert in alerts]


def test_only_an_interval_wholly_past_the_limit_fires(cli):
    log(a=(70, 30))
    low, high = binomtest(70, 100).proportion_ci(method="wilson")
    assert fired(cli, f"recall<{high - 1e-6}", f"recall>{low + 1e-6}") == []
    assert fired(cli, f"recall < {high + 1e-6}") == fired(cli, f"Sensitivity>={low - 1e-6}") == [None, "a"]


def test_a_small_group_does_not_cry_wolf(cli):
    log(large=(950, 50), tiny=(1, 1), failing=(50, 50))
    assert fired(cli, "recall<0.8") == ["failing"]


def test_a_metric_without_an_interval_goes_by_its_value(cli):
    write("log", "label,guess,g\n1,1,a\n0,0,a\n")
    assert fired(cli, "mcc<1", "mcc>1") == []
    assert fired(cli, "mcc<=1") == [None, "a"]


def test_an_undefined_metric_never_fires(cli):
    log(a=(0, 100))
    assert fired(cli, "precision<0.5", "precision>=0", "mcc<2") == []


def test_an_alert_adds_its_metric(cli):
    log(a=(0, 100))
    report = cli("eval log", LABELS, "--metrics accuracy --alert 'recall<0.5' --json").json
    assert list(report["metrics"]) == ["accuracy", "recall"]
    high = binomtest(0, 100).proportion_ci(method="wilson").high
    assert report["alerts"] == [
        {
            "rule": "recall<0.5",
            "state": "firing",
            "group": None,
            "metric": "recall",
            "value": 0,
            "interval": pytest.approx([0, high]),
        }
    ]


def test_one_bad_period_fires_and_so_does_a_bad_whole(cli):
    write("log", "label,guess,t\n" + "1,1,2024-01-01\n" * 500 + "1,0,2024-01-02\n" * 30)
    flags = ("eval log", LABELS, "--time t --every 1d --alert 'recall<0.6'")
    outcome = cli(*flags, "--json")
    assert (outcome.status, [len(line["alerts"]) for line in outcome.lines]) == (1, [0, 1])
    assert "from 2024-01-02" in cli(*flags).out

    write("log", "label,guess,t\n" + "".join(f"1,0,2024-01-{day}\n" for day in range(10, 30)))
    outcome = cli(*flags, "--json")
    assert (outcome.status, any(line["alerts"] for line in outcome.lines)) == (1, False)
    assert "ALERT recall<0.6 overall" in outcome.err
