import json
import os
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.federation.parcels import fingerprint
from rca_fab_bench.generator.configs import draw_parameters
from rca_fab_bench.harness.sweep import training
from rca_fab_bench.harness.sweep.grid import grid
from rca_fab_bench.reports.sweep.plot import MOST_LINES, plot
from rca_fab_bench.reports.sweep.table import points, summary

CONSTANT = """
import torch
LABEL = {label}

def constant(fed, knob=0.0, shape=None):
    if knob < 0:
        raise ValueError("the knob is broken")
    print("chatter")
    return torch.eye(fed.n_classes)[LABEL][:, None].expand(-1, fed.n_features)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "constant.py").write_text(CONSTANT.format(label=0))
    return tmp_path


@pytest.fixture
def batches(monkeypatch):
    """The experiments of each batch that is trained."""
    seen, real = [], training.evaluate
    monkeypatch.setattr(
        training, "evaluate", lambda experiments: seen.append(experiments) or real(experiments)
    )
    return seen


def sweep(*methods, **options):
    return rfb.sweep(methods, **{"seeds": 2, "workers": 1, **options})


def test_each_cell_is_what_run_gives_and_the_files_hold_the_table(folder, batches):
    frame = sweep("fedavg", "dp-fedavg", clients=[3, 8], epsilon=[1, 8], params={"rounds": 3}, data_seed=7)
    assert len(frame) == 6
    assert sorted(map(len, batches)) == [1, 1, 2, 2]  # a batch for each method and roster
    for row in frame.itertuples():
        private = row.method == "dp-fedavg"
        params = {"rounds": 3, "epsilon": row.target_epsilon} if private else {"rounds": 3}
        alone = rfb.run(row.method, params=params, clients=row.clients, data_seed=7, seeds=2)
        assert row.test_id_accuracy == pytest.approx(alone.scores["test_id"].accuracy.mean, abs=0.003)
        assert (row.dataset_sha256, row.communication_bytes) == (
            alone.dataset.sha256,
            alone.communication_bytes,
        )
        if private:
            assert 0.999 * row.target_epsilon < row.epsilon <= row.target_epsilon
            assert row.test_id_random_labels == pytest.approx(alone.random_labels["test_id"], abs=0.003)
        else:
            assert pd.isna(row.epsilon) and pd.isna(row.target_epsilon)
    written = pd.read_csv(folder / "sweep/sweep.csv")
    pd.testing.assert_frame_equal(written.select_dtypes("number"), frame.select_dtypes("number"))
    assert (folder / "sweep/sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_rerun_trains_only_what_is_missing_or_damaged(folder, batches):
    first = sweep("constant.py", params={"knob": [1, 2]})
    pd.testing.assert_frame_equal(sweep("constant.py", params={"knob": [1.0, 2.0, 1.0]}), first)
    assert len(batches) == 1
    [damaged] = grid("constant.py", params={"knob": 2}, seeds=2)
    (folder / f"sweep/cells/{damaged.key}.json").write_text('{"name": "con')
    assert list(sweep("constant.py", params={"knob": [3, 2, 1]})["param_knob"]) == [3, 2, 1]
    assert [experiment.params for experiment in batches[1]] == [{"knob": 3}, {"knob": 2}]


def test_everything_that_determines_a_cell_is_in_its_key(folder, monkeypatch):
    def key(**options):
        return grid("constant.py", **options)[0].key

    changes = {"alpha": 2, "clients": 7, "data_seed": 1, "features": "hashed", "seeds": 4, "device": "cuda"}
    keys = [key(), key(params={"knob": 1}), *(key(**{name: value}) for name, value in changes.items())]
    assert key() == keys[0]
    (folder / "constant.py").write_text(CONSTANT.format(label=1))
    keys.append(key())
    monkeypatch.setattr("rca_fab_bench.harness.sweep.grid.package_digest", lambda: "another version")
    keys.append(key())
    assert len(set(keys)) == len(keys)


NOTEBOOK = """
import functools, threading, torch
import rca_fab_bench as rfb
SCALE, WORDS, PRIOR, LOCK = 2, {"a", "b", "c"}, torch.ones(3), threading.Lock()
class Net(torch.nn.Module):
    def forward(self, x): return x + 3
@functools.cache
def cached(): return 4
@torch.no_grad()
def decorated(): return 5
@rfb.batched
def update(client): return [client.x * SCALE for _ in WORDS], PRIOR, LOCK, Net(), cached(), decorated()
def make(step):
    def method(fed, lr=6): return fed.mean(update), step
    return method
method, unrelated = make(7), 8
"""


def digest_after(old="", new=""):
    namespace = {"__name__": "__main__"}
    exec(NOTEBOOK.replace(old, new), namespace)
    return fingerprint(namespace["method"])


@pytest.mark.parametrize("old", ["= 2", '"c"', "ones(3", "+ 3", "return 4", "return 5", "lr=6", "make(7"])
def test_an_edit_to_anything_that_a_function_reaches_changes_its_digest(old):
    assert digest_after(old, old + (' "d"' if old == '"c"' else "0")) != digest_after()


def test_a_digest_ignores_what_the_function_does_not_reach_and_the_process():
    assert digest_after(", 8", ", 9") == digest_after("import rca", "\n\nimport rca") == digest_after()
    script = NOTEBOOK + "from rca_fab_bench.federation.parcels import fingerprint; print(fingerprint(method))"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "1"}
    )
    assert printed.decode().strip() == digest_after()


@pytest.mark.parametrize(
    "source",
    [
        "from swept_helper import step\ndef mine(fed): return step()",
        "import swept_helper\ndef mine(fed): return swept_helper.step()",
        "def mine(fed):\n    import swept_helper\n    return swept_helper.step()",
    ],
)
def test_an_edit_to_an_imported_helper_changes_the_key(source, folder):
    (folder / "mine.py").write_text(source)
    keys = []
    for value in (1, 1, 22):
        (folder / "swept_helper.py").write_text(f"def step(): return {value}")
        keys.append(grid("mine.py")[0].key)
    assert keys[0] == keys[1] != keys[2]


@given(st.recursive(st.integers() | st.text() | st.none(), st.lists, max_leaves=6), st.data())
def test_values_share_a_digest_only_if_they_are_equal(value, data):
    other = data.draw(st.sampled_from([json.loads(json.dumps(value)), [value], str(value), [value, value]]))
    assert (fingerprint(value) == fingerprint(other)) == (value == other)


def test_a_killed_sweep_keeps_its_finished_cells_and_leaves_no_process(folder, batches):
    (folder / "stuck.py").write_text(
        "import os, pathlib, time, torch\n"
        "def stuck(fed):\n"
        "    while fed.n_clients == 4 and os.path.exists('hold'):\n"
        "        pathlib.Path('held by').write_text(str(os.getpid()))\n"
        "        time.sleep(600)\n"
        "    return torch.zeros(fed.n_classes, fed.n_features)\n"
    )
    (folder / "hold").touch()
    arguments = ["sweep", "stuck.py", "--clients", "2,3,4", "--seeds", "2", "--workers", "2"]
    process = subprocess.Popen([sys.executable, "-m", "rca_fab_bench", *arguments], stderr=subprocess.PIPE)
    try:
        while len(list(folder.glob("sweep/cells/*.json"))) < 2 or not (folder / "held by").exists():
            assert process.poll() is None
            time.sleep(0.05)
    finally:
        process.kill()
    process.communicate(timeout=60)  # The pipe stays open for as long as a worker lives.
    (folder / "hold").unlink()
    assert list(sweep("stuck.py", clients=[2, 3, 4])["clients"]) == [2, 3, 4]
    assert [len(e.task.sizes) for batch in batches for e in batch] == [4]


def test_a_worker_with_other_code_stores_nothing(folder, monkeypatch):
    monkeypatch.setattr("rca_fab_bench.harness.workers.package_digest", lambda: "another copy")
    with pytest.raises(rfb.BenchError, match="differs"):
        rfb.sweep("constant.py", clients=[2, 3], workers=2)
    assert not list(folder.glob("sweep/cells/*"))


def test_a_failing_cell_is_named_and_spares_the_others(folder):
    with pytest.raises(
        rfb.MethodError, match=r"(?s)1 of 3 cells failed.*knob=-1.*constant.py:7.*knob is broken"
    ):
        sweep("constant.py", params={"knob": [1, -1, 2]})
    assert list(pd.read_csv(folder / "sweep/sweep.csv")["param_knob"]) == [1, 2]


def test_different_methods_of_one_name_stay_apart():
    zeros, ones = (
        lambda fed, fill=fill: torch.full((fed.n_classes, fed.n_features), fill) for fill in (0.0, 1.0)
    )
    assert list(sweep(zeros, ones, zeros)["method"]) == ["<lambda> #1", "<lambda> #2"]


def test_jobs_hold_every_cell_once_and_bound_their_size():
    cells = grid(["fedavg", "dp-fedavg"], clients=[6, 60, 600, 6000], epsilon=[1, 2, 3], draws=40)
    jobs = list(training._jobs(cells, {cell.config: draw_parameters(cell.config).clients for cell in cells}))
    assert sorted(cell.key for job in jobs for cell in job) == sorted(cell.key for cell in cells)
    for job in jobs:
        clients = draw_parameters(job[0].config).clients
        assert len(job) == 1 or 5 * len(job) * clients <= training.MOST_JOB_CLIENT_RUNS
    assert {len(job) for job in jobs if "clients600-" in job[0].config} == {
        1,
        3,
    }  # a draw's budgets go together


def test_the_command_prints_json_alone_or_a_summary(capsys):
    command = [
        "sweep",
        "constant.py",
        "--alpha",
        "0.1,100",
        "--set",
        "shape=[1,2],[3]",
        "--draws",
        "2",
        "--out",
        "o",
    ]
    assert main([*command, "--json"]) == 0
    printed = capsys.readouterr()
    rows = json.loads(printed.out)
    assert {(row["alpha"], row["data_seed"], row["param_shape"]) for row in rows} == {
        (alpha, seed, shape) for alpha in (0.1, 100) for seed in (1, 2) for shape in ("[1, 2]", "[3]")
    }
    assert {row["test_id_accuracy"] for row in rows} == {1 / 8}
    assert "0 stored, 8 to train" in printed.err
    assert main(command) == 0
    printed = capsys.readouterr()
    assert printed.out.count("constant") == 4 and "over 2 draws" in printed.out
    assert "8 stored, 0 to train" in printed.err


def test_the_plot_and_summary_show_the_mean_over_draws():
    frame = sweep("fedavg", "dp-fedavg", epsilon=[8, 1], draws=2, params={"rounds": 2})
    means = 100 * frame.groupby("target_epsilon")["test_id_accuracy"].mean()
    level = 100 * frame.loc[frame["method"] == "fedavg", "test_id_accuracy"].mean()
    flat, curve, _ = plot(frame).axes[0].lines
    assert list(flat.get_ydata()) == pytest.approx([level, level])
    assert (list(curve.get_xdata()), list(curve.get_ydata())) == ([1, 8], pytest.approx(list(means)))
    assert f"{means[8]:.1f} [" in summary(frame)


def test_the_record_level_is_named_beside_its_epsilon():
    frame = sweep("dp-fedavg", "dp-sgd", epsilon=[1, 8], params={"rounds": 1}, seeds=1)
    names = [text.get_text() for text in plot(frame).legends[0].get_texts()]
    assert names == ["dp-fedavg", "dp-sgd (record-level)"]
    assert summary(frame).count("per record") == summary(frame).count("per client") == 2


def test_an_interval_over_draws_includes_the_noise_that_they_share():
    def guess(fed):
        return fed.normal(fed.n_classes, fed.n_features)

    [point] = points(frame := sweep(guess, draws=3, seeds=4))
    assert frame["test_id_accuracy"].nunique() == 1
    low, high = rfb.run(guess, seeds=4).scores["test_id"].accuracy.ci95
    assert low < high and point.interval("test_id") == pytest.approx((max(0, low), high))


def test_text_values_stay_text_and_many_lines_are_cut_to_the_best(folder):
    values = ["=1+1", r"$\broken$", *(f"_v{n}" for n in range(20))]
    frame = sweep("constant.py", params={"shape": values}, seeds=1)
    assert ",'=1+1," in (folder / "sweep/sweep.csv").read_text()
    assert len(plot(frame).legends[0].get_texts()) == MOST_LINES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fedavg --epsilon 1", "No method in the sweep has a parameter 'epsilon'"),
        ("fedavg --set rate=1,2", "They have: rounds"),
        ("fedavg --set lr=1,fast", "takes a finite number, not 'fast'"),
        ("fedavg --set lr=", "no values for lr"),
        ("fedavg --clients 6,0", "clients must be"),
        ("fedavg --alpha nan", "alpha must be"),
        ("fedavg --features 3", "Unknown features"),
        ("fedavg --draws 2 --data-seed 1", "either"),
        ("fedavg --seeds 0", "seeds must be"),
        ("fedavg --workers 0", "workers must be"),
        ("fedavg --draws 100000 --alpha 1,2", "200,000 cells"),
        ("dp-fedavg --epsilon 1 --set epsilon=2", "twice"),
        ("dp-fedavg --epsilon 1,0", "epsilon must be"),
        ("fedavgg", "Unknown method"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, capsys, folder):
    assert main(["sweep", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not (folder / "sweep").exists()
