"""A real cluster of two nodes, each with a cache of its own."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow.parquet as pq
import pytest

from fastppl import Scorer, score_corpus, status
from helpers import assert_same_rows, fastppl, random_texts, rows, write_jsonl, written

pytestmark = pytest.mark.services


@pytest.fixture(scope="module", autouse=True)
def confined(tmp_path_factory):
    home = written(tmp_path_factory.mktemp("home") / "ray_bootstrap_config.yaml", "{}").parent
    with pytest.MonkeyPatch.context() as patch, HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as sink:
        threading.Thread(target=sink.serve_forever).start()
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", f"http://127.0.0.1:{sink.server_port}")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        yield
        sink.shutdown()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.caches = []

    def grow():
        cluster.caches.append(cache := tmp_path_factory.mktemp("node"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FASTPPL_CACHE", str(cache))
            return cluster.add_node(
                num_cpus=1,
                include_dashboard=False,
                node_ip_address="127.0.0.1",
                object_store_memory=100 << 20,
            )

    cluster.grow = grow
    try:
        grow()
        yield cluster
    finally:
        cluster.shutdown()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    texts = [*random_texts(6000, 300), "", {"text": 5}]
    return write_jsonl(tmp_path_factory.mktemp("source") / "in.jsonl", texts)


@pytest.fixture(scope="module")
def plain(scorer, source):
    score_corpus(scorer, source, run := source.with_name("plain"))
    return run


def test_the_rows_of_a_node_killed_mid_run_are_scored_again(
    cluster, model, source, plain, tmp_path, caplog, monkeypatch
):
    from fastppl.run.cluster.dispatch import Dispatcher

    monkeypatch.setattr("fastppl.engine.backends.devices._POOL_BYTES", {"cpu": 4096})
    monkeypatch.delattr(Scorer, "stream")  # The driver scores nothing itself.
    doomed, collect = [cluster.grow()], Dispatcher._collect

    def kill_once_both_work(dispatcher, on_batch):
        if doomed and len(dispatcher._running) == 4 and dispatcher._tasks_yielded > 4:
            cluster.remove_node(doomed.pop(), allow_graceful=False)
        collect(dispatcher, on_batch)

    monkeypatch.setattr(Dispatcher, "_collect", kill_once_both_work)
    assert score_corpus(model, source, tmp_path / "run", ray=cluster.address).complete
    assert "Lost a Ray worker" in caplog.text
    assert_same_rows(tmp_path / "run", plain)
    assert all(list(cache.glob("bundles/received-*/fp32.onnx")) for cache in cluster.caches)


def test_a_cluster_run_that_is_stopped_goes_on_without_the_cluster(cluster, model, source, plain, tmp_path):
    job = "score", model, source, "-o", (run := tmp_path / "run")
    code = "from fastppl import cli; from fastppl.store import part_writer; "
    code += "part_writer.SAVE_SECONDS = 0.05; cli.main()"
    with subprocess.Popen([sys.executable, "-c", code, *job, "--ray", cluster.address]) as process:
        while not (any(run.glob("*.parquet")) and len(rows(run))) and process.poll() is None:
            time.sleep(0.05)
        running = status(run)
        assert (running.state, 0 < running.share < 1, running.seconds_left > 0) == ("running", True, True)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert 0 < len(rows(run)) < len(rows(plain))
    assert (status(run).state, status(run).documents) == ("stopped", len(rows(run)))
    assert json.loads(fastppl(*job, "--json").stdout)["complete"]
    assert_same_rows(run, plain)


def test_a_signal_that_arrives_while_ray_waits_stops_the_run(cluster, model, source, monkeypatch):
    import ray

    class Stopped(BaseException):
        pass

    def stop(number, frame):
        raise Stopped

    def wait_for_a_signal(calls, timeout, wait=ray.wait):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        return wait([ray.remote(num_cpus=0)(lambda: time.sleep(5)).remote()], timeout=3)

    monkeypatch.setattr(ray, "wait", wait_for_a_signal)
    former = signal.signal(signal.SIGUSR1, stop)
    try:
        with pytest.raises(Stopped):
            score_corpus(model, source, ray=cluster.address)
    finally:
        signal.signal(signal.SIGUSR1, former)


def test_int8_on_a_cluster_gives_one_file_in_order(cluster, model, source, tmp_path):
    job = "score", model, source, "--precision", "int8", "--max-drift", 1, "--limit", 1500, "--json", "-o"
    there = fastppl(*job, tmp_path / "there.parquet", "--ray", cluster.address)
    here = fastppl(*job, tmp_path / "here.parquet")
    assert json.loads(there.stdout)["drift"] == json.loads(here.stdout)["drift"]
    assert pq.read_table(tmp_path / "there.parquet")["row"].to_pylist() == list(range(1500))
    assert_same_rows(tmp_path / "there.parquet", tmp_path / "here.parquet")


def test_what_no_cluster_can_do_is_an_error(cluster, model, source, tmp_path):
    too_many = fastppl("score", model, source, "--ray", cluster.address, "--threads", 64)
    assert (too_many.returncode, "no Ray node has so many CPUs" in too_many.stderr) == (2, True)
    absent = fastppl("score", model, source, "--ray", "127.0.0.1:9", "-o", tmp_path / "run")
    assert (absent.returncode, "Could not join the Ray cluster" in absent.stderr) == (1, True)


def test_a_scorer_works_inside_ray_data(cluster, model):
    import ray

    scorer, texts = Scorer(model, threads=1), random_texts(40, 30)
    with ray.init(cluster.address):
        data = ray.data.from_items([{"text": text} for text in texts], override_num_blocks=2)
        scored = data.map_batches(lambda batch: scorer.score(batch["text"]), batch_size=20).take_all()
    assert sorted(row["nll"] for row in scored) == pytest.approx(
        sorted(scorer.score(texts)["nll"].to_pylist())
    )
