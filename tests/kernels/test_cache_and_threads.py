import os
import subprocess
import sys
import threading

import pytest
from support import tiny_encoder, topics, write_csv

from textjury.folders import cache_folder
from textjury.kernels.threads import limit_threads, parallel_map, thread_count

COUNT = """
import numpy as np
from textjury.text.ragged import Ragged, _count
print(*Ragged.from_lists([[1, 1, 2]]).counts(3), sum(_count.stats.cache_hits.values()))
"""
NESTED = """
from textjury.kernels.jit import kernel
@kernel
def double(x):
    return 2 * x
@kernel
def odd(x):
    return double(x) + 1
print(odd(3), double(4))
"""
BARRIER = """
import pathlib, sys, time
pathlib.Path(f"ready{sys.argv[1]}").touch()
while len(list(pathlib.Path().glob("ready*"))) < 2:
    time.sleep(0.001)
"""
TASKS = """
from textjury.kernels.jit import kernel
@kernel
def double(x):
    return 2 * x
@kernel
def triple(x):
    return 3 * x
def compile_triple():
    triple(1)
"""
PRECOMPILED_JOB = """
import sys, threading
from tasks import double, triple
from textjury.kernels.precompile import schedule_tasks
from textjury.kernels.threads import limit_threads
processes = []
sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and processes.append(arguments))
with limit_threads(int(sys.argv[1])):
    schedule_tasks(["tasks:compile_triple"])
assert double(2) == 4
for thread in threading.enumerate()[1:]:  # one waits for each subprocess
    thread.join()
assert triple(2) == 6
print(f"processes={len(processes)} cache_hits={sum(triple.stats.cache_hits.values())}")
"""
COMPARE_SIGNATURES = """
import pkgutil, sys
from textjury.cli import app
from textjury.kernels import classifier, encoder, timeloop
from textjury.models import REGISTRY
from textjury.text import scoring
kernels = encoder.forward, timeloop.forward, classifier.forward_pass, classifier.backward_pass
kernels += (scoring._score_rows,)
for family in REGISTRY.values():
    for task in family.fit_precompile_tasks + family.predict_precompile_tasks:
        pkgutil.resolve_name(task)()
counts = [len(kernel.signatures) for kernel in kernels]
app(["train", sys.argv[1], "--encoder", sys.argv[2], "--quiet"], standalone_mode=False)
print(counts, [len(kernel.signatures) for kernel in kernels])
"""


def test_a_damaged_kernel_is_compiled_again_and_cached_anew(tmp_path):
    def run():
        env = os.environ | {"TEXTJURY_CACHE": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", COUNT], env=env, text=True).strip()

    assert run() == "0 2 1 0"
    (path,) = tmp_path.glob("kernels/*/*")
    content = path.read_bytes()
    middle = len(content) // 2
    for damaged in (content[:middle], content[:500] + bytes(middle) + content[500 + middle :]):
        path.write_bytes(damaged)
        assert run() == "0 2 1 0"
    assert run() == "0 2 1 1"


def test_a_kernel_that_calls_another_runs_whichever_of_them_is_cached(tmp_path):
    (tmp_path / "nested.py").write_text(NESTED)

    def run():
        env = os.environ | {"TEXTJURY_CACHE": str(tmp_path)}
        return subprocess.check_output(
            [sys.executable, "nested.py"], cwd=tmp_path, env=env, text=True
        ).strip()

    assert run() == "7 8"
    for path in list(tmp_path.glob("kernels/*/*")):
        path.unlink()
        assert run() == "7 8"


def run_script(directory, script, *arguments, **variables):
    (directory / "job.py").write_text(script)
    return subprocess.Popen(
        [sys.executable, "job.py", *map(str, arguments)],
        cwd=directory,
        env=os.environ | {"TEXTJURY_CACHE": str(directory / "cache")} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_concurrent_processes_compile_a_kernel_once(tmp_path):
    script = COUNT.replace("print(", BARRIER + "print(")
    processes = [run_script(tmp_path, script, index) for index in range(2)]
    outputs = sorted(process.communicate()[0].strip() for process in processes)
    assert outputs == ["0 2 1 0", "0 2 1 1"]


def test_scheduled_task_compiles_in_a_subprocess_only_after_a_cache_miss(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    stdout, stderr = run_script(tmp_path, PRECOMPILED_JOB, 2).communicate()
    assert stdout == "processes=1 cache_hits=1\n"
    assert stderr.count("Compiling kernels") == 1
    assert run_script(tmp_path, PRECOMPILED_JOB, 2).communicate() == ("processes=0 cache_hits=1\n", "")


def test_one_thread_starts_no_subprocess(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    assert run_script(tmp_path, PRECOMPILED_JOB, 1).communicate()[0] == "processes=0 cache_hits=0\n"


def test_unwritable_cache_starts_no_subprocess_and_names_the_remedy(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    (tmp_path / "cache").touch()  # permissions do not bind root
    stdout, stderr = run_script(tmp_path, PRECOMPILED_JOB, 2).communicate()
    assert stdout == "processes=0 cache_hits=0\n"
    assert "set TEXTJURY_CACHE" in stderr


def test_failed_task_leaves_the_job_to_compile(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS.replace("def compile_triple():", "def compile_triple(missing):"))
    assert run_script(tmp_path, PRECOMPILED_JOB, 2).communicate()[0] == "processes=1 cache_hits=0\n"


def test_precompile_tasks_compile_the_signatures_that_jobs_use(tmp_path):
    texts, labels = topics(60)
    arguments = write_csv(tmp_path / "rows.csv", texts, labels), tiny_encoder()
    # The shared cache keeps this quick: a signature is listed whether it is compiled or loaded.
    process = run_script(tmp_path, COMPARE_SIGNATURES, *arguments, TEXTJURY_CACHE=str(cache_folder()))
    stdout, stderr = process.communicate()
    assert stdout.splitlines()[-1] == "[1, 1, 1, 1, 1] [1, 1, 1, 1, 1]", stderr


def test_items_run_side_by_side_and_nested_calls_on_one_thread():
    both = threading.Barrier(2, timeout=60)

    def work(item):
        both.wait()
        return item, thread_count()

    with limit_threads(2):
        assert parallel_map(work, "abcd") == [(item, 1) for item in "abcd"]
        assert thread_count() == 2


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_on_any_thread_reaches_the_caller(failing):
    both = threading.Barrier(2, timeout=60)

    def work(item):
        both.wait()
        return 1 / (item - failing)

    with limit_threads(2), pytest.raises(ZeroDivisionError):
        parallel_map(work, range(2))
