import base64
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import datasets
import pytest

from rca_fab_bench import BenchError, load_task, publish
from rca_fab_bench.generator.parquet import MANIFEST


class FakeHub(BaseHTTPRequestHandler):
    """Answers the calls that publishing makes, and keeps their bodies. Only `owner` may create a repository."""

    def do_GET(self):
        if "/tree/" in self.path:
            self.reply(200, [])
        elif self.path.partition("?")[0] == "/api/datasets/owner/fabs":
            self.reply(200, {"id": "owner/fabs", "private": self.server.private})
        else:
            self.reply(404, {"error": "Not found"})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts[self.path] = body
        url = f"http://127.0.0.1:{self.server.server_port}/datasets/owner/fabs"
        if self.path == "/api/repos/create" and json.loads(body)["organization"] != "owner":
            self.reply(401, {"error": "Invalid credentials"})
        elif "/preupload/" in self.path:
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply(200, {"files": [{"path": file["path"], **mode} for file in json.loads(body)["files"]]})
        else:
            self.reply(200, {"url": url, "commitUrl": f"{url}/commit/{'a' * 40}", "commitOid": "a" * 40})

    def reply(self, status, answer):
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), FakeHub) as server:
        server.posts, server.private = {}, True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run_publish(hub, *arguments):
    endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
    env = {**os.environ, **endpoint, "HF_TOKEN": "hf_fake", "HF_HUB_DISABLE_XET": "1"}
    command = [sys.executable, "-m", "rca_fab_bench", "publish", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_publish_uploads_a_loadable_dataset_and_then_tags_it(hub, tmp_path):
    run = run_publish(hub, "owner/fabs", "--private")
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip().endswith("/datasets/owner/fabs")
    created = json.loads(hub.posts["/api/repos/create"])
    assert created["type"] == "dataset"
    assert created.get("private") or created.get("visibility") == "private"
    *_, commit, tag = hub.posts
    assert (commit, tag) == ("/api/datasets/owner/fabs/commit/main", "/api/datasets/owner/fabs/tag/main")
    assert json.loads(hub.posts[tag])["tag"] == "v1.0.0"

    uploads = [
        line["value"] for line in map(json.loads, hub.posts[commit].splitlines()) if line["key"] == "file"
    ]
    for upload in uploads:
        (tmp_path / upload["path"]).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / upload["path"]).write_bytes(base64.b64decode(upload["content"]))
    listed = json.loads((tmp_path / MANIFEST).read_text())["files"]
    assert {upload["path"] for upload in uploads} == {*listed, MANIFEST}
    assert datasets.load_dataset(str(tmp_path), split="train")[:]["text"] == load_task().texts


def test_without_private_the_visibility_is_left_to_the_owner(hub):
    assert run_publish(hub, "owner/fabs").returncode == 0
    assert not {"private", "visibility"} & json.loads(hub.posts["/api/repos/create"]).keys()


def test_private_refuses_a_repository_that_is_public(hub):
    hub.private = False
    run = run_publish(hub, "owner/fabs", "--private")
    assert (run.returncode, run.stdout) == (1, "")
    assert "it is public" in run.stderr
    assert set(hub.posts) == {"/api/repos/create"}


@pytest.mark.parametrize(("repo_id", "cause"), [("other/fabs", "Invalid credentials"), ("a/b/c", "a/b/c")])
def test_a_refusal_is_a_message_and_uploads_nothing(hub, repo_id, cause):
    run = run_publish(hub, repo_id)
    assert run.returncode == 1
    assert run.stderr.startswith("error: Could not publish")
    assert cause in run.stderr
    assert set(hub.posts) <= {"/api/repos/create"}


def test_a_dataset_that_fails_a_check_is_not_published(monkeypatch):
    monkeypatch.setattr("rca_fab_bench.loading_script.hub.dataset_checks", lambda: {"the files match": False})
    monkeypatch.setattr("rca_fab_bench.loading_script.hub.HfApi", None)
    with pytest.raises(BenchError, match="the files match"):
        publish("owner/fabs")
