"""Real Ray clusters, on loopback only and with nothing that reports or probes."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from fake_models import ScriptedLLM
from scripted_server import ScriptedServer
from untimed import figures

from ensprompt_chains import InputError, ModelError
from evaluators import Study, run_study
from evaluators.study.spec import ModelOptions

pytest.importorskip("ray")
pytestmark = pytest.mark.download


@pytest.fixture(scope="module", autouse=True)
def environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # For Ray's token.
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "support"))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


def demo(respond):
    model = ModelOptions.of(ScriptedLLM(respond=respond))
    return Study.of(tasks=[{"data": "demo", "limit": 15}], models=[model])


def test_a_new_cluster_stays_on_this_machine(answer, tmp_path):
    driver, log = os.getpid(), tmp_path / "log"

    def respond(prompt):
        if not log.exists():
            family = psutil.Process(driver).children(recursive=True)
            sockets = [one for process in family for one in process.net_connections()]
            hosts = {address.ip for one in sockets for address in (one.laddr, one.raddr) if address}
            names = [Path(word).name for process in family for word in process.cmdline()]
            log.write_text("\n".join([*hosts, *{"dashboard.py"} & set(names)]))
        return answer(prompt)

    assert figures(run_study(demo(respond), ray=True)) == figures(run_study(demo(answer)))
    assert {host.removeprefix("::ffff:") for host in log.read_text().split()} == {"127.0.0.1"}


def test_a_dead_address_is_refused_at_once(answer):
    with ScriptedServer() as stopped:
        pass
    with pytest.raises(InputError, match="Cannot join Ray"):
        run_study(demo(answer), ray=f"127.0.0.1:{stopped.server_port}")


@pytest.mark.parametrize("spelling", ["--ray={}", "--ray {}"])
def test_the_command_names_a_dead_address(spelling, ensprompt, write_study, server, out):
    with ScriptedServer() as stopped:
        address = f"127.0.0.1:{stopped.server_port}"
    done = ensprompt("run", write_study(), *spelling.format(address).split(), "--out", out)
    assert f"Cannot join Ray at {address}." in done.stderr
    assert done.returncode
    assert not server.requests


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    from evaluators.execution.cluster import loopback_only

    small = {"object_store_memory": 100_000_000, "include_dashboard": False}
    with loopback_only():
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, **small})
        try:
            cluster.machines = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
            yield cluster
        finally:
            cluster.shutdown()


def title(process):
    with suppress(psutil.Error):  # It may have ended.
        return " ".join(process.cmdline())
    return ""


def test_a_tiny_model_with_a_worker_killed(cluster, study, local, loads, stored, tmp_path):
    study, killed = study(local(), items=70), []
    raylet = psutil.Process(cluster.machines[0].all_processes["raylet"][0].process.pid)
    finished = threading.Event()

    def kill_a_busy_worker():
        while not killed and not finished.wait(0.02):
            killed.extend(one for one in raylet.children() if "Replica.ask" in title(one))
        for worker in killed:
            worker.kill()

    threading.Thread(target=kill_a_busy_worker).start()
    try:
        spread = run_study(study, tmp_path / "ray", ray=cluster.address)
    finally:
        finished.set()
    assert not loads
    alone = run_study(study, tmp_path / "alone")
    assert len(killed) == 1
    assert (figures(spread), stored(spread)) == (figures(alone), stored(alone))
    assert len({reply for _, reply in stored(alone)}) > 5
    assert run_study(study, tmp_path / "ray", max_calls=0).results[0].n == 70


def test_a_batch_that_kills_every_worker_ends_the_run(cluster, monkeypatch):
    def dies(prompt):
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr("evaluators.execution.cluster._MAX_DEATHS", 1)
    with pytest.raises(ModelError, match="Ray workers died"):
        run_study(demo(dies), ray=cluster.address)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Ray inspects the model.
def test_a_model_that_cannot_travel(cluster):
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be pickled"):
        run_study(demo(lambda prompt: str(lock)), ray=cluster.address)


def test_a_hosted_model_is_called_from_here(cluster, ensprompt, write_study, server, out):
    done = ensprompt("run", write_study(), "--ray", cluster.address, "--out", out)
    assert (done.returncode, len(server.requests)) == (0, 40)


def test_a_lost_machines_work_is_redone(cluster, answer, tmp_path):
    def respond(prompt):
        (tmp_path / str(os.getpid())).touch()
        while not (tmp_path / "lost").exists():
            time.sleep(0.01)
        return answer(prompt)

    def lose_a_machine_once_both_are_busy():
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.01)
        cluster.remove_node(cluster.machines[0], allow_graceful=False)
        (tmp_path / "lost").touch()

    threading.Thread(target=lose_a_machine_once_both_are_busy, daemon=True).start()
    spread = run_study(demo(respond), ray=cluster.address)
    assert figures(spread) == figures(run_study(demo(answer)))
    assert not (tmp_path / str(os.getpid())).exists()


def test_a_ray_without_our_private_hooks_starts_as_it_is(monkeypatch):
    from evaluators.execution import cluster

    # No cluster is started here, since a stock one would look for cloud metadata.
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr(cluster, "_private_overrides", cluster._private_overrides.__wrapped__)
    before = dict(os.environ)
    with pytest.warns(UserWarning, match="own network settings"), cluster.loopback_only():
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert dict(os.environ) == before
