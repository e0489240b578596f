"""A study that is killed, interrupted, starved of disk or badly served ends as a clean one does."""

import itertools
import json
import multiprocessing
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from functools import partial

import pytest
from scripted_server import completion, error, flaky
from untimed import figures

from ensprompt_chains import InputError, ModelError, ModelUnavailableError
from evaluators import load_findings, run_study

CONCURRENCY = 8


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def clean(server, tmp_path):
    """An undisturbed run's results. The server then forgets its calls."""

    def run(study):
        findings = run_study(study, tmp_path / "clean")
        server.requests.clear()
        return figures(findings)

    return run


def test_killed_runs_repeat_only_the_calls_in_flight(study, server, clean, out):
    study, dice, kills = study(items=150), random.Random(0), 4
    expected = clean(study)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["evaluators.study.run", "ensprompt_chains.models.openai.model"])
    for kill in range(kills):
        goal = len(server.requests) + dice.randint(1, 30)
        process = context.Process(target=run_study, args=[study, out])
        process.start()
        wait_until(lambda: len(server.requests) >= goal if kill else out.exists())  # noqa: B023
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert figures(run_study(study, out)) == expected
    assert len(server.requests) <= 300 + kills * CONCURRENCY


@pytest.mark.slow
def test_ctrl_c_ends_a_run_whose_server_hangs(write_study, study, server, answer, clean, out):
    expected, turns, released = clean(study()), itertools.count(), threading.Event()
    server.respond = lambda prompt: (next(turns) < 15 or released.wait()) and answer(prompt)
    command = [sys.executable, "-m", "evaluators.cli", "run", write_study(), "--out", out]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # Background jobs do not.
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        try:
            wait_until(lambda: len(server.requests) == 15 + CONCURRENCY)
            with pytest.raises(InputError, match="Another run is using"):
                run_study(study(), out)
            assert sum(result.n for result in load_findings(out).results) == 15
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=30)[1]
        finally:
            released.set()
    assert process.returncode == 130
    assert said.splitlines()[-1].startswith(f"Interrupted. The replies so far are in {out}.")
    assert "Traceback" not in said
    assert figures(run_study(study(), out)) == expected
    assert len(server.requests) == 40 + CONCURRENCY


@pytest.mark.parametrize("room", [1000, 70_000, 400_000])
def test_a_full_disk_loses_only_the_calls_in_flight(study, server, clean, out, room):
    study = study(items=60)
    expected, limits = clean(study), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match="free disk space"):
            run_study(study, out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert figures(run_study(study, out)) == expected
    assert len(server.requests) <= 120 + CONCURRENCY


def test_a_server_that_fails_three_requests_in_ten(study, server, answer, clean, out):
    expected = clean(study(items=50))
    server.respond = flaky(answer, hang=1)
    findings = run_study(study({"timeout": 0.5, "concurrency": 32}, items=50), out)
    assert figures(findings) == expected
    assert len(server.respond.faults) == 6


def test_only_the_services_faults_are_left_out_and_all_are_retried(
    study, server, answer, clean, out
):
    study = study({"max_retries": 0})
    expected = clean(study)

    def refuses_some(prompt):
        if "Examples with" in prompt and "Order 3 " in prompt:
            return completion(None, refusal="No.")
        return error(503) if "Order 5 " in prompt else answer(prompt)

    server.respond = refuses_some
    findings = run_study(study, out)
    assert [(one.n, one.errors, one.rejected) for one in findings.results] == [
        (19, 1, 0),
        (19, 1, 1),
    ]
    assert [(one.n, one.left_out) for one in findings.comparisons] == [(19, 1)]
    assert "The service failed on 2 calls" in str(findings)
    server.respond = answer
    assert figures(run_study(study, out)) == expected
    assert len(server.requests) == 43


@pytest.mark.parametrize(
    "refusal", [error(401), error(404, "model_not_found"), error(429, "insufficient_quota")]
)
def test_a_fault_that_every_call_would_meet_stops_the_run(study, server, refusal):
    server.respond = lambda prompt: refusal
    with pytest.raises(ModelUnavailableError):
        run_study(study())
    assert len(server.requests) <= CONCURRENCY


def test_a_model_whose_calls_all_fail_is_given_up(study, server):
    server.respond = lambda prompt: error(400, message="Bad setting.")
    with pytest.raises(ModelError, match="Bad setting"):
        run_study(study(items=200))
    assert len(server.requests) <= 100 + CONCURRENCY


def test_max_calls_is_shared_by_the_models_and_still_compares(study, server, out):
    study = study({"name": "a"}, {"name": "b", "seed": 1})
    findings = run_study(study, out, max_calls=11)
    assert len(server.requests) == 11
    assert [result.n for result in findings.results] == [5, 5, 1, 0]
    assert "limit of calls" in str(findings)
    assert not run_study(study, out, max_calls=69).notes
    assert len(server.requests) == 80


def test_a_run_that_ends_in_its_second_model_reports_both(study, server, answer, ensprompt, out):
    turns = itertools.count()
    server.respond = lambda p: answer(p) if next(turns) < 50 else error(429, "insufficient_quota")
    with pytest.raises(ModelUnavailableError, match="no quota"):
        run_study(study({"name": "a"}, {"name": "b", "seed": 1}), out)
    results = json.loads(ensprompt("report", out, "--json").stdout)["results"]
    assert [(one["model"], one["n"]) for one in results] == [
        ("a", 20),
        ("a", 20),
        ("b", 10),
        ("b", 0),
    ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [("PRAGMA user_version = 3", "version 3"), ("PRAGMA application_id = 1", "not written by")],
)
def test_a_store_of_another_kind_is_left_alone(study, out, damage, message):
    run_study(study(items=4), out)
    database = sqlite3.connect(out / "store.sqlite")
    database.execute(damage)
    database.close()
    before = (out / "store.sqlite").read_bytes()
    with pytest.raises(InputError, match=message):
        run_study(study(items=4), out)
    assert (out / "store.sqlite").read_bytes() == before
