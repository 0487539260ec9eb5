"""The machine's, a container's and a worker's limits, and workers that go away."""

import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import cloudpickle
import proclimits
import psutil
import pytest
from numpy.testing import assert_array_equal

import cavity as cv
from cavity._core import resources
from cavity._core.job import Job
from cavity._core.resources import free_memory, installed_memory, usable_cores
from cavity.scale.spread import spread_over

GIB = 2**30


def forget_limits():
    proclimits.clear_cache()
    for reading in (resources._cpu_quota, resources._process_memory, resources._container_room):
        reading.cache_clear()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Pretend to be on 64 cores with 48 of 64 GiB free, in cgroups that are ordinary files."""

    def enter(membership="", mounts=(), files=()):
        root = tmp_path / "cgroup"
        kernel = {
            "_PROC_SELF_CGROUP": membership,
            "_PROC_SELF_MOUNTINFO": "".join(
                f"{30 + n} 20 0:{n} / {root / folder} rw - {kind} cgroup rw,{folder}\n"
                for n, (folder, kind) in enumerate(mounts)
            ),
            "_PROC_MEMINFO": f"MemTotal: {64 * GIB // 1024} kB\n",
            "_SYS_CPU_ONLINE": "0-63\n",
        }
        for name, content in kernel.items():
            (tmp_path / name).write_text(content)
            monkeypatch.setattr(f"proclimits._cgroup.{name}", tmp_path / name)
        for name, content in dict(files).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{content}\n")
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=48 * GIB))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        forget_limits()

    if sys.platform != "linux":
        pytest.skip("cgroups are Linux's")
    yield enter
    forget_limits()


def version_2(group, memory, cpu):
    usage = {"memory.current": GIB // 2, "memory.stat": "inactive_file 0", "cpu.stat": "usage_usec 0"}
    return {f"{group}/{name}".lstrip("/"): x for name, x in (usage | {"memory.max": memory, "cpu.max": cpu}).items()}


def version_1(group):
    return {
        f"memory/{group}/memory.limit_in_bytes": 2 * GIB,
        f"memory/{group}/memory.usage_in_bytes": GIB // 2,
        f"memory/{group}/memory.stat": "total_inactive_file 0",
        f"cpu/{group}/cpu.cfs_quota_us": 200_000,
        f"cpu/{group}/cpu.cfs_period_us": 100_000,
    }


V1, V2 = [("memory", "cgroup"), ("cpu", "cgroup")], [("", "cgroup2")]
LIMITED = {
    "container, v1": ("4:memory:/\n1:cpu:/\n", V1, version_1("")),
    "Slurm, v1": ("4:memory:/slurm/job_7\n1:cpu:/slurm/job_7\n", V1, version_1("slurm/job_7")),
    "container, v2": ("0::/\n", V2, version_2("", 2 * GIB, "150000 100000")),
    "Slurm, v2": (
        "0::/slurm/job_7/step_0/task_0\n",
        V2,
        version_2("slurm/job_7", 2 * GIB, "200000 100000")
        | version_2("slurm/job_7/step_0/task_0", "max", "max 100000"),
    ),
}


def limits(_rng=None):
    return [installed_memory(), free_memory(), usable_cores()]


def average(function, instances=4, **options):
    return cv.disorder_average(function, instances, rng=0, **options)


@pytest.mark.parametrize("name", LIMITED)
def test_a_containers_or_a_batch_jobs_limits_count(name, machine):
    machine(*LIMITED[name])
    assert limits() == [2 * GIB, 1.5 * GIB, 2]
    assert average(limits, workers=1).mean.tolist() == [2 * GIB, 1.5 * GIB, 1]
    with pytest.raises(cv.TooLargeError, match=r"the limit is 2\.147 GB"):
        Job().reserve(3 * GIB, "this")


def test_workers_divide_the_memory_and_so_do_their_own_workers(machine):
    def nested(_rng):
        with ThreadPoolExecutor(2) as inner:
            return average(limits, executor=inner).mean

    machine()
    with ThreadPoolExecutor(4) as pool:
        assert average(limits, executor=pool).mean.tolist() == [16 * GIB, 12 * GIB, 1]
        assert average(limits, executor=pool, workers=2).mean.tolist() == [32 * GIB, 24 * GIB, 1]
        assert average(nested, executor=pool).mean.tolist() == [8 * GIB, 6 * GIB, 1]
        assert spread_over(pool).memory == 12 * GIB
    assert limits() == [64 * GIB, 48 * GIB, 64]


@pytest.mark.slow
def test_processes_divide_the_memory():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for options in ({"workers": 2}, {"executor": pool}):
            assert average(lambda _: installed_memory(), **options).mean == installed_memory() / 2


def assert_stopped(function, cause, **options):
    """The error names the cause and no instance, and keeps what was finished."""
    with pytest.raises(cv.TaskError, match=f"^the run stopped: .*{cause}") as caught:
        average(function, 10**4, **options)
    if done := caught.value.number:
        assert_array_equal(caught.value.finished.values, average(lambda rng: rng.normal(), done, workers=1).values)
    return done


def after_five(action):
    return lambda _stage, done, _total: done == 5 and action()


def slow_normal():
    return lambda rng: time.sleep(0.02) or rng.normal()


def test_an_executor_that_is_shut_down_is_named():
    with ThreadPoolExecutor(2) as pool:
        stop = after_five(lambda: pool.shutdown(cancel_futures=True))
        assert assert_stopped(slow_normal(), "shut ?down", executor=pool, progress=stop) >= 5


def test_a_daemon_process_uses_itself_by_default_and_explains_a_refusal(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert average(lambda _: os.getpid()).mean == os.getpid()
    assert assert_stopped(lambda rng: rng.normal(), "daemon process.*workers=1", workers=2) == 0


@pytest.mark.slow
def test_a_function_that_workers_cannot_import_is_not_blamed_on_an_instance(tmp_path, monkeypatch):
    (module := tmp_path / "only_on_the_client.py").write_text("def f(rng): return rng.normal()")
    monkeypatch.syspath_prepend(tmp_path)
    from only_on_the_client import f

    module.unlink()
    assert assert_stopped(f, "cannot load the function.*only_on_the_client", workers=2) == 0


@contextmanager
def cluster(folder, *, scheduler_has_cavity=True, worker_has_cavity=True):
    """A scheduler, and a worker of two threads and 1.5 GB, in processes of their own."""
    from distributed import Client

    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    sizes = ["--no-nanny", "--nthreads", "2", "--memory-limit", "1500MB", "--local-directory", str(folder)]
    with ExitStack() as stack:
        processes = []
        for role, words, has_cavity in (
            ("scheduler", ["--port", str(port)], scheduler_has_cavity),
            ("worker", [address, *sizes], worker_has_cavity),
        ):
            program = "import sys; sys.modules['cavity'] = None\n" * (not has_cavity)
            program += f"from distributed.cli.dask_{role} import main; main()"
            command = [sys.executable, "-c", program, *words, *local]
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)))
            stack.callback(processes[-1].kill)
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(1)
        yield client


@pytest.mark.slow
def test_a_dask_workers_threads_share_its_limit_and_its_scheduler_needs_no_cavity(tmp_path):
    from distributed import Client

    with cluster(tmp_path, scheduler_has_cavity=False) as client:
        installed, free = average(lambda _: [installed_memory(), free_memory()], executor=client).mean
        assert 3e8 < free < installed == 750e6
        assert 3e8 < spread_over(client).memory < 750e6
        by_hand = cloudpickle.dumps(installed_memory)
        assert client.submit(lambda: cloudpickle.loads(by_hand)()).result() == 750e6

        for as_executor in (False, True):
            for closing in (lambda: other.close(), lambda: threading.Timer(0.05, other.close).start()):
                with Client(client.scheduler.address, set_as_default=False) as other:
                    where = {"executor": other.get_executor() if as_executor else other}
                    assert (
                        assert_stopped(slow_normal(), "client (was|is) closed", progress=after_five(closing), **where)
                        >= 5
                    )


@pytest.mark.slow
def test_dask_workers_without_cavity_are_named(tmp_path):
    with cluster(tmp_path, worker_has_cavity=False) as client:
        assert assert_stopped(lambda rng: rng.normal(), "worker cannot load cavity", executor=client) == 0
