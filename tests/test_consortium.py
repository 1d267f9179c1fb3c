"""A real link and three sites on 127.0.0.1, each a process with its own file and state."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time

import httpx
import numpy as np
import psutil
import pytest
import sites
from flwr.proto.fleet_pb2 import PushMessagesRequest
from sites import FEATURES, LABELS, SIZES

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.consortium import papers, post, storage
from rca_fab_bench.consortium.account import Account

PATIENCE = 240


def table(path, site, names=LABELS):
    texts, labels = sites.reports(site)
    path.write_text("text,label\n" + "".join(f"{t},{names[y]}\n" for t, y in zip(texts, labels, strict=True)))
    return path


class World:
    def __init__(self, root):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.host = f"127.0.0.1:{probe.getsockname()[1]}"
        self.root, self.folder, self.processes = root, root / "hub", {}
        rfb.consortium_init(self.folder, self.host, [*SIZES, "gone"], LABELS)
        rfb.consortium_withdraw(self.folder, "gone")

    def start(self, name, policy=("--exact",), state=""):
        arguments = ["serve", self.folder]
        if name != "link":
            records = table(self.root / f"{name}.csv", name)
            arguments = [
                "join",
                self.invitation(name),
                records,
                *policy,
                "--state",
                self.root / (state or name),
            ]
        # A site must reach the link without this proxy, at which nothing answers.
        environment = os.environ | {
            "OMP_NUM_THREADS": "1",
            "HTTPS_PROXY": self.host,
            "NO_PROXY": "",
            "no_proxy": "",
        }
        with (self.root / f"{name}.out").open("w") as out:
            command = [sys.executable, "-m", "rca_fab_bench", "consortium", *map(str, arguments)]
            self.processes[name] = subprocess.Popen(command, stdout=out, stderr=out, env=environment)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def said(self, name, words):
        deadline = time.monotonic() + PATIENCE
        while words not in (text := (self.root / f"{name}.out").read_text("utf-8")):
            assert time.monotonic() < deadline, text
            time.sleep(0.1)
        return text

    def invitation(self, site):
        return self.folder / "invitations" / f"{site}.json"

    def train(self, out, **options):
        options = {"features": FEATURES, "wait": PATIENCE, "progress": len} | options
        return rfb.consortium_train(self.folder, self.root / out, **options)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("consortium"))
    try:
        for name in ("link", *SIZES):
            world.start(name)
        world.said("link", "Serving")
        yield world
    finally:
        for name in world.processes:
            world.kill(name)


def test_three_sites_train_the_simulated_model_though_a_site_and_the_link_are_killed(world):
    def progress(line):
        if line.startswith("Round 3 "):
            world.kill("south")
            world.start("south")
        elif line.startswith("Round 6 "):
            world.kill("link")
            world.start("link")

    run, _, ledger = world.train("model", progress=progress)
    expected, expected_ledger = sites.simulated()
    assert ledger == expected_ledger
    model = rfb.load_model(world.root / "model")
    x = model.featurizer(sites.reports("north")[0])
    np.testing.assert_allclose(model.shared.scores(x), expected.shared.scores(x), atol=2e-3)
    for site in SIZES:
        for name in ("model.safetensors", "model.json"):
            assert (world.root / site / "models" / run / name).read_bytes() == (
                world.root / "model" / name
            ).read_bytes()
        assert world.said(site, "this site's own:").startswith("With --exact, the coordinator sees")


def test_only_the_link_listens_and_a_site_talks_to_nothing_else(world):
    for name in SIZES:
        world.said(name, "Connected")
    for name, process in world.processes.items():
        assert not psutil.Process(process.pid).children()
        for each in psutil.Process(process.pid).net_connections():
            assert "{}:{}".format(*(each.laddr if name == "link" else each.raddr)) == world.host


def test_the_link_opens_only_its_routes_and_only_to_members(world):
    trust = ssl.create_default_context(cafile=world.folder / "certificate.pem")
    headers = {"content-type": "application/protobuf"}
    with httpx.Client(
        base_url=f"https://{world.host}/v1", verify=trust, headers=headers, trust_env=False
    ) as web:
        for shut in ("control/start-run", "control/register-node", "runtime/acquire-task", "fleet/get-fab"):
            assert web.post(shut).status_code == 404
        for guarded in ("runtime/push-messages", "runtime/pull-messages", "fleet/pull-messages"):
            assert web.post(guarded).status_code == 401
        assert web.post("fleet/pull-messages", content=bytes(10_001)).status_code == 413
        assert web.post("fleet/pull-messages", content=b"\xff").status_code == 400


def test_a_site_cannot_speak_for_the_organiser_or_another_site(world):
    invited = storage.load(world.invitation("west"), papers.Invitation, "")
    access = storage.load(world.folder / papers.ACCESS, papers.Access, "")
    key = post.load_pem_private_key(invited.key.encode(), None)
    proof = post.NodeAuthHttpInterceptor(key, key.public_key())
    order = post._message(b"", post._towards(access.nodes["north"], access.run, 60))
    with post._client(post.FleetHttpClient, world.host, invited.certificate, proof) as client:
        for message in (order, post._message(b"", post._back(order.metadata))):
            with pytest.raises(httpx.HTTPStatusError, match="403"):
                client.PushMessages(
                    PushMessagesRequest(node={"node_id": access.nodes["west"]}, **post._with_tree(message))
                )


def test_invitations_that_are_withdrawn_or_foreign_do_not_connect(world, tmp_path):
    [foreign, _] = rfb.consortium_init(tmp_path / "other", world.host, ["north", "south"], LABELS)
    ours = json.loads(world.invitation("north").read_text())
    uninvited = tmp_path / "uninvited.json"
    uninvited.write_text(json.dumps(ours | {"key": json.loads(foreign.read_text())["key"]}))
    records = table(tmp_path / "records.csv", "west")
    for invitation, reason in {
        world.invitation("gone"): "withdrawn",
        uninvited: "unknown",
        foreign: "certificate",
    }.items():
        with pytest.raises(rfb.BenchError, match=reason):
            rfb.consortium_join(invitation, records, exact=True, state=tmp_path / "state", progress=len)


def test_a_site_refuses_rubbish_and_an_answer_that_is_too_long(world, monkeypatch):
    dispatch = post.Dispatch(world.folder, PATIENCE, len)
    assert b"malformed" in dict(dispatch({"west": b"rubbish"}))["west"]
    monkeypatch.setattr(post, "MOST_BYTES", 10)
    with pytest.raises(rfb.BenchError, match="Cannot reach"):
        list(post.Dispatch(world.folder, 1, len)({"west": b"rubbish"}))


def test_an_absent_site_is_named_and_a_private_one_keeps_its_own_account(world, capsys):
    world.said("north", "Connected")
    world.said("south", "Connected")
    world.kill("west")
    with pytest.raises(rfb.BenchError, match=r"\bwest did not answer within 2 seconds"):
        world.train("none", wait=2, method="majority")
    assert not (world.root / "none").exists()

    world.start("west", ("--max-epsilon", "8"), "west-private")
    with pytest.raises(rfb.BenchError, match=r"west refused.*only releases with noise"):
        world.train("none", method="majority")
    command = ["consortium", "train", str(world.folder), "--out", str(world.root / "private"), "--json"]
    command += ["--epsilon", "8", "--set", "rounds=3", "--features", FEATURES]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["track"] == "record-dp"
    assert rfb.load_model(world.root / "private").about.privacy.epsilon == 8
    assert Account(world.root / "west-private" / "account.json").epsilon("record") == pytest.approx(
        8, abs=1e-3
    )
    assert main(command) == 1
    assert "its limit is 8" in capsys.readouterr().err


def test_bad_input_gets_one_message(world, tmp_path, capsys):
    world.said("north", "Connected")
    invitation, records, state = (
        world.invitation("north"),
        table(tmp_path / "a.csv", "north"),
        world.root / "north",
    )
    (state_of_exact := tmp_path / "exact").mkdir()
    charge = {"id": "1", "run": "1", "unit": "client", "noise_multiplier": 0}
    (state_of_exact / "account.json").write_text(json.dumps({"charges": [charge], "singled_out": []}))
    init = ["init", tmp_path / "new", "--labels", "a,b", "--host"]
    cases = {
        "'rust' is not a label": [
            "join",
            invitation,
            table(tmp_path / "b.csv", "north", ["rust"] * 3),
            "--exact",
        ],
        "Another `consortium join`": ["join", invitation, records, "--exact", "--state", state],
        "no ε for each record": [
            "join",
            invitation,
            records,
            "--max-epsilon",
            "8",
            "--state",
            state_of_exact,
        ],
        "above 0 and finite": ["join", invitation, records, "--max-epsilon", "nan"],
        "is no invitation": ["join", records, records, "--exact"],
        "served already": ["serve", world.folder],
        "no consortium": ["serve", tmp_path],
        "Give its budget": ["train", world.folder, "--out", tmp_path / "model", "--protect", "site"],
        "is in use": ["init", world.folder, "--labels", "a,b", "--host", world.host, "--sites", "a,b"],
        "HOST:PORT": [*init, "127.0.0.1", "--sites", "a,b"],
        "'../b' is not one": [*init, world.host, "--sites", "a,../b"],
    }
    for words, arguments in cases.items():
        assert main(["consortium", *map(str, arguments)]) == 1
        assert words in capsys.readouterr().err
    with pytest.raises(rfb.BenchError, match="Choose a policy"):
        rfb.consortium_join(invitation, records)


@pytest.mark.skipif(os.name != "posix", reason="signals and modes")
def test_withdrawing_ends_a_connected_site_and_stopping_leaves_nothing(world):
    secrets = [world.invitation("north"), world.folder / "key.pem", world.folder / "access.json"]
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
    world.said("north", "Connected")
    rfb.consortium_withdraw(world.folder, "north")
    assert world.processes["north"].wait(PATIENCE) == 1
    world.said("north", "was withdrawn")
    for name, process in world.processes.items():
        process.send_signal(signal.SIGTERM)
        process.wait(PATIENCE)
        assert "Traceback" not in world.said(name, "")
