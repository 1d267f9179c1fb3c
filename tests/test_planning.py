import json
import subprocess
import sys

import pytest

from rca_fab_bench import plan_privacy
from rca_fab_bench.cli import main


def plan(capsys, *arguments):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert main(["privacy", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=refuse)


def test_noise_gives_the_exact_epsilon_and_the_papers(capsys):
    found = plan(capsys, "--noise-multiplier", "1")
    assert found["epsilon"] == pytest.approx(20.125, abs=1e-3)
    assert found["epsilon_rdp"] == pytest.approx(23.51, abs=1e-2)
    assert (found["delta"], found["noise_multiplier"]) == (1e-5, 1)


@pytest.mark.parametrize("target", [0.01, 1, 8, 200])
def test_a_target_is_reached_and_never_exceeded(capsys, target):
    options = ["--rounds", "7", "--delta", "1e-6"]
    sigma = plan(capsys, "--epsilon", str(target), *options)["noise_multiplier"]
    assert 0.9999 * target < plan(capsys, "--noise-multiplier", repr(sigma), *options)["epsilon"] <= target


@pytest.mark.parametrize("target", [0.3, 1, 2, 3.56, 8, 20])
def test_the_noise_as_printed_still_meets_the_target(capsys, target):
    main(["privacy", "--epsilon", str(target)])
    printed = float(capsys.readouterr().out.split()[2].rstrip(","))
    assert 0.9999 * target < plan_privacy(noise_multiplier=printed)["epsilon"] <= target


def test_without_noise_there_is_no_guarantee(capsys):
    found = plan(capsys, "--noise-multiplier", "0")
    assert found["epsilon"] is None and found["epsilon_rdp"] is None
    main(["privacy", "--noise-multiplier", "0"])
    assert "no privacy guarantee" in capsys.readouterr().out


def test_sampling_lowers_epsilon(capsys):
    found = plan(capsys, "--noise-multiplier", "2", "--sample-rate", "0.1")
    assert found["sampled"] and found["epsilon_rdp"] is None
    assert 0 < found["epsilon"] < 8.385 / 5


def test_at_a_delta_too_small_to_resolve_sampling_gets_no_credit():
    for given in ({"noise_multiplier": 2}, {"epsilon": 2}):
        sampled, unsampled = (plan_privacy(**given, delta=1e-30, sample_rate=rate) for rate in (0.1, 1))
        assert sampled["epsilon"] == pytest.approx(unsampled["epsilon"], rel=0.01)
        assert sampled["noise_multiplier"] == pytest.approx(unsampled["noise_multiplier"], rel=0.01)


def test_torch_is_not_imported():
    code = "import sys; from rca_fab_bench.cli import main; main(['privacy', '--epsilon', '8']); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "rca_fab_bench.privacy.accounting" in modules
    assert not {"torch", "pandas", "pyarrow"} & set(modules)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--noise-multiplier -1", "noise_multiplier"),
        ("--noise-multiplier nan", "noise_multiplier"),
        ("--epsilon 0", "epsilon"),
        ("--epsilon inf", "epsilon"),
        ("--epsilon 1 --rounds 0", "rounds"),
        ("--epsilon 1 --delta 1", "delta"),
        ("--noise-multiplier 0 --delta 0", "delta"),
        ("--epsilon 1 --sample-rate 2", "sample_rate"),
    ],
)
def test_bad_input_gets_one_message(capsys, arguments, named):
    assert main(["privacy", *arguments.split()]) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.startswith(f"error: {named}") and printed.err.count("\n") == 1
