"""How a study stands up to faults, how busy it keeps a server, and how it scales.

    python benchmarks/study.py faults | flaky | throughput | large [--replies N] [--out DIR]

The server is the tests' scripted one, on loopback. Each check raises if its promise is broken.
"""

import argparse
import csv
import json
import multiprocessing
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
from langchain_core.language_models import LLM
from playwright.sync_api import sync_playwright

import evaluators

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import chromium
from scripted_server import ScriptedServer, flaky

TEAMS = ["billing", "account", "returns", "shipping"]
CONCURRENCY = 8


def answer(prompt):
    return TEAMS[zlib.crc32(prompt.encode()) % len(TEAMS)]


def after(seconds):
    return lambda prompt: time.sleep(seconds) or answer(prompt)


def tickets(start, stop):
    return [
        {
            "ticket": f"Order {i * 7919 % 10007} of ticket {i} lacks item {i % 977}",
            "team": TEAMS[i % 4],
        }
        for i in range(start, stop)
    ]


class Command:
    """`ensprompt run` on a study of `replies` replies, in a process of its own."""

    def __init__(self, folder, server, replies, *options):
        with (folder / "tickets.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["ticket", "team"])
            writer.writeheader()
            writer.writerows(tickets(0, replies // 2))
        (folder / "study.toml").write_text('tasks = ["tickets.csv"]\nmodels = ["openai:m"]\n')
        self.folder = folder
        self.words = [
            sys.executable,
            "-m",
            "evaluators.cli",
            "run",
            folder / "study.toml",
            "--json",
        ]
        self.words += ["--base-url", server.url, *map(str, options)]

    def start(self, out, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self.words, "--out", self.folder / out], **pipes, **options)

    def finish(self, out):
        printed, said = self.start(out).communicate()
        assert printed, said
        return json.loads(printed)


def faults(folder, _):
    replies = 4000
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs pass on "ignore".
    with ScriptedServer(after(0.02)) as server:
        command = Command(folder, server, replies)
        clean = command.finish("clean")

        def resume(out, label, breaks):
            assert command.finish(out) == clean
            repeated = len(server.requests) - replies
            print(
                f"{label}: same results; {repeated} calls repeated, {breaks * CONCURRENCY} allowed"
            )
            assert repeated <= breaks * CONCURRENCY
            server.requests.clear()

        def wait_for(calls):
            while len(server.requests) < calls:
                time.sleep(0.001)

        server.requests.clear()
        dice = random.Random(0)
        for kill in range(20):
            process = command.start("killed")
            if kill < 4:  # While the folder, the store and the recipes are being made.
                while "store.sqlite" not in str(psutil.Process(process.pid).open_files()):
                    time.sleep(0.001)
                time.sleep(dice.uniform(0, 0.02 * kill))
            else:
                wait_for(len(server.requests) + dice.randint(1, 300))
                time.sleep(dice.uniform(0, 0.02))
            process.kill()
            process.communicate()
            assert process.returncode == -signal.SIGKILL
        resume("killed", "20 x kill -9", 20)

        process = command.start("interrupted")
        wait_for(replies // 2)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
        assert (process.returncode, "Traceback" in said) == (130, False), said
        print(said.strip())
        resume("interrupted", "Ctrl-C", 1)

        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

        said = command.start("full", preexec_fn=limit_files).communicate()[1]
        assert said.startswith("Error: "), said
        print(f"After {len(server.requests)} calls: {said.strip()}")
        resume("full", "No file over 2 MB", 1)

        first = command.start("twice")
        wait_for(1)
        print(command.start("twice").communicate()[1].strip())
        first.communicate()
        resume("twice", "Two runs on one folder", 0)


def flaky_server(folder, _):
    replies = 2000
    with ScriptedServer(answer) as server:
        command = Command(folder, server, replies, "--timeout", 1, "--concurrency", 32)
        clean = command.finish("clean")
        server.respond = flaky(answer, hang=2)
        server.requests.clear()
        for run in range(1, 4):
            found = command.finish("flaky")
            failed = sum(result["errors"] for result in found["results"])
            print(f"Run {run}: {failed} of {replies} items failed; same results: {found == clean}")
            if not failed:
                break
        assert found == clean
        broken = server.respond.faults
        print(f"{broken.total()} of {len(server.requests)} requests failed: {dict(broken)}")


def throughput(folder, _):
    replies, seconds, concurrency = 4800, 0.2, 32
    times = []

    def respond(prompt):
        times.append(time.perf_counter())
        return after(seconds)(prompt)

    with ScriptedServer(respond) as server:
        command = Command(folder, server, replies, "--concurrency", concurrency)
        began = time.perf_counter()
        command.finish("run")
        whole = time.perf_counter() - began
    ideal, taken = replies * seconds / concurrency, times[-1] + seconds - times[0]
    assert len(times) == replies
    print(f"{replies} calls in {taken:.2f} s, ideal {ideal:.2f} s: {ideal / taken:.1%}")
    print(f"With start-up, scoring and the report, {whole:.2f} s: {ideal / whole:.1%}")


class Instant(LLM):
    _llm_type = "instant"

    def _call(self, prompt, stop=None, run_manager=None, **options):
        return answer(prompt)


def run_instant(replies, out):
    began, used = time.perf_counter(), time.process_time()
    findings = evaluators.compare(
        tickets(0, replies // 10),
        Instant(),
        name="tickets",
        examples=tickets(10**7, 10**7 + 1000),
        formats="vanilla,err,word-syntax,single-random,single-example",
        selectors="random,bm25",
        embeddings="none",
        out=out,
    )
    assert sum(result.n for result in findings.results) == replies
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return time.perf_counter() - began, time.process_time() - used, peak


def large(folder, arguments):
    for replies in arguments.replies:
        out = (
            arguments.out
            if arguments.out and replies == max(arguments.replies)
            else folder / str(replies)
        )
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, cpu, peak = fresh.submit(run_instant, replies, out).result()
        print(
            f"{replies:,} replies: {seconds:.1f} s ({seconds / replies * 1e3:.3f} ms each, "
            f"{cpu / replies * 1e3:.3f} ms of CPU), peak {peak / 1e6:.0f} MB, "
            f"store {(out / 'store.sqlite').stat().st_size / 1e6:.0f} MB"
        )
        time_report(out)


def time_report(out):
    began = time.perf_counter()
    path = evaluators.write_report(evaluators.load_findings(out))
    written = time.perf_counter() - began
    with sync_playwright() as playwright:
        page = chromium.launch(playwright).new_page(offline=True)
        began = time.perf_counter()
        page.goto(path.absolute().as_uri())
        page.screenshot()
        opened = time.perf_counter() - began
    print(f"  Report: rescored and written in {written:.1f} s, opened and drawn in {opened:.1f} s")


if __name__ == "__main__":
    checks = {"faults": faults, "flaky": flaky_server, "throughput": throughput, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--replies", type=int, nargs="+", default=[50_000, 500_000])
    parser.add_argument("--out", type=Path, help="Where to keep the largest run.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checks[arguments.check](Path(scratch), arguments)
