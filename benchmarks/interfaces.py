"""Times each feature through each interface, on tiny, usual and ten-times-usual inputs.

    python benchmarks/interfaces.py [--cpu] [--list] [NAME ...]

Each row is a new process. A cell is the best time of one call, after the set-up, and the peak
memory is that of the largest size.
"""

import argparse
import asyncio
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir

from interface_cases import CASES

SECONDS_A_CELL = 0.2


def processor_time():
    """Of this process and of the commands that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def best_time(case, size, clock):
    with tempfile.TemporaryDirectory() as folder, chdir(folder), asyncio.Runner() as runner:
        call, times = case.prepare(size), []
        while sum(times) < SECONDS_A_CELL:
            began = clock()
            if asyncio.iscoroutine(result := call()):
                runner.run(result)
            times.append(clock() - began)
            del result  # Or an equal pool would share its index with the next.
    return min(times)


def measure(name, clock):
    case, is_command = CASES[name], name.startswith("ensprompt")
    if not is_command:
        best_time(case, case.sizes[0], clock)  # Imports what the case needs.
    times = [best_time(case, size, clock) for size in case.sizes]
    who = resource.RUSAGE_CHILDREN if is_command else resource.RUSAGE_SELF
    return times, resource.getrusage(who).ru_maxrss / 1024


def row(name, clock):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        times, megabytes = process.submit(measure, name, clock).result()
    sizes = " / ".join(f"{size:,}" for size in CASES[name].sizes)
    cells = " | ".join(f"{one:.2f} s" if one >= 1 else f"{one * 1000:.3g} ms" for one in times)
    return f"| {name} | {sizes} {CASES[name].unit} | {cells} | {megabytes:.0f} MB |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="A case's name, or a part of several names.")
    parser.add_argument("--cpu", action="store_true", help="Processor time, for a busy machine.")
    parser.add_argument("--list", action="store_true", help="Only print the names.")
    arguments = parser.parse_args()
    chosen = [] if arguments.names else list(CASES)
    for given in arguments.names:
        found = [given] if given in CASES else [name for name in CASES if given in name]
        chosen += found or parser.error(f"No case has {given!r} in its name. See --list.")
    if arguments.list:
        print(*chosen, sep="\n")
        return
    print("| Case | Sizes | Tiny | Usual | Ten times | Its peak memory |")
    print("|---|---|---:|---:|---:|---:|")
    for name in chosen:
        print(row(name, processor_time if arguments.cpu else time.perf_counter), flush=True)


if __name__ == "__main__":
    main()
