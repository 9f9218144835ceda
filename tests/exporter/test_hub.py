"""The Hub's conventions, against a stand-in on loopback."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from adapters import make_adapter
from fastppl import Scorer
from helpers import fastppl, make_checkpoint

COMMITS = {"main": "a" * 40, "v2": "b" * 40}


@pytest.fixture
def hub(tmp_path):
    folders = {
        COMMITS["main"]: make_checkpoint(tmp_path / "main", shards=2),
        COMMITS["v2"]: make_checkpoint(tmp_path / "v2", "llama"),
    }
    (tmp_path / "main" / "pytorch_model.bin").write_text("not needed")
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path))
            revision, _, name = self.path.removeprefix("/team/tiny/resolve/").partition("/")
            commit = COMMITS.get(revision, revision)
            body, headers = b"", {"X-Repo-Commit": commit}
            if self.headers["Authorization"] == "Bearer unlicensed":
                status, headers = 403, {"X-Error-Code": "GatedRepo"}
            elif self.headers["Authorization"] == "Bearer narrow":
                status, headers = 403, {}
            elif self.headers["Authorization"] != "Bearer dummy":
                status, headers = 401, {"X-Error-Code": "RepoNotFound"}
            elif commit not in folders:
                status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
            elif not (folders[commit] / name).exists():
                status, headers["X-Error-Code"] = 404, "EntryNotFound"
            else:
                status, body = 200, (folders[commit] / name).read_bytes()
                headers["ETag"] = hashlib.sha256(body).hexdigest()
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()

        def score(*arguments, **variables):
            environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")} | {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(tmp_path / "home"),
                "HF_TOKEN": "dummy",
            }
            requests.clear()
            return fastppl(
                "score", "team/tiny", "--text", "hi", "--json", *arguments, env=environment | variables
            )

        score.requests = requests
        yield score
        server.shutdown()


def test_only_needed_files_are_fetched_and_then_come_from_the_cache(hub, scorer):
    first = json.loads(hub().stdout)
    assert first["nll"] == pytest.approx(scorer.score(["hi"])["nll"][0].as_py())
    assert first["settings"]["revision"] == COMMITS["main"]
    assert all(path.startswith("/team/tiny/resolve/") for _, path in hub.requests)
    assert {path.rpartition("/")[2] for method, path in hub.requests if method == "GET"} == {
        "config.json",
        "tokenizer.json",
        "model.safetensors.index.json",
        "model-00001-of-00002.safetensors",
        "model-00002-of-00002.safetensors",
    }
    assert json.loads(hub().stdout)["nll"] == first["nll"]
    assert hub.requests == [("HEAD", "/team/tiny/resolve/main/config.json")]
    assert json.loads(hub(HF_HUB_OFFLINE="1").stdout)["nll"] == first["nll"]
    assert not hub.requests


def test_a_revision_is_honoured(hub):
    assert json.loads(hub("--revision", "v2").stdout)["settings"]["revision"] == COMMITS["v2"]
    assert "no revision 'v3'" in hub("--revision", "v3").stderr


@pytest.mark.parametrize("token", ["unlicensed", "narrow"])
def test_a_gated_model_says_to_accept_its_licence(token, hub):
    assert "accept its licence" in hub(HF_TOKEN=token).stderr


def test_an_adapter_on_the_hub_gets_its_base_at_the_revision_that_it_names(hub, tmp_path):
    shutil.rmtree(tmp_path / "main")
    make_adapter(tmp_path / "main", "team/tiny", revision="v2")
    local = make_adapter(tmp_path / "local", tmp_path / "v2")
    assert json.loads(hub().stdout)["nll"] == pytest.approx(Scorer(local).score(["hi"])["nll"][0].as_py())


@pytest.mark.parametrize(("model_type", "words"), [("unheard", "no route"), ("llama", "needs the")])
def test_a_model_that_cannot_be_exported_is_refused_before_its_weights_are_fetched(
    model_type, words, hub, tmp_path
):
    (tmp_path / "main" / "model.safetensors.index.json").unlink()  # That leaves pytorch_model.bin.
    (tmp_path / "main" / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert words in hub().stderr
    assert not any(method == "GET" and "model" in path for method, path in hub.requests)


def test_a_model_out_of_reach_says_why(hub):
    denied, offline = hub(HF_TOKEN="wrong"), hub(HF_HUB_OFFLINE="1")
    assert (denied.returncode, offline.returncode) == (1, 1)
    assert "HF_TOKEN" in denied.stderr
    assert "offline" in offline.stderr
