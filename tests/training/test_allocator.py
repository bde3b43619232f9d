import os
import platform
import subprocess
import sys

import pytest

from tests.training.hand_launch import ROOT

ALLOCATOR = ROOT / "src/tensorhop/training/parallel/transport/allocator.py"
SCRIPT = """
import resource, runpy, sys
runpy.run_path(sys.argv[1])["keep_freed_memory"]()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * (40 << 20)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's malloc is tuned")
@pytest.mark.parametrize("own", [{}, {"MALLOC_TOP_PAD_": "4096"}, {"GLIBC_TUNABLES": "glibc.malloc.mmap_max=9"}])
def test_a_large_buffer_is_used_again_unless_the_user_has_tuned_malloc(own):
    command = [sys.executable, "-c", SCRIPT, ALLOCATOR]
    faults = int(subprocess.check_output(command, env={**os.environ, **own}))
    assert (faults >= 20) == bool(own)


THREADS = """
import ctypes, runpy, sys, threading
runpy.run_path(sys.argv[1])["keep_freed_memory"]()
together = threading.Barrier(4)
threads = [threading.Thread(target=lambda: (bytearray(1 << 20), together.wait())) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's malloc is tuned")
@pytest.mark.parametrize(("cores", "own", "arenas"), [(1, {}, 1), (2, {}, 5), (1, {"MALLOC_ARENA_MAX": "3"}, 3)])
def test_the_threads_of_one_core_share_their_freed_memory(cores, own, arenas):
    command = [sys.executable, "-c", THREADS, ALLOCATOR]
    report = subprocess.check_output(
        command, env={"TF_NUM_INTRAOP_THREADS": str(cores), **own}, stderr=subprocess.STDOUT
    )
    assert report.count(b"Arena ") == arenas


FOR_A_WHILE = """
import os, runpy, sys
allocator = runpy.run_path(sys.argv[1])

def megabytes_kept():
    resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    before = resident()
    b"x" * (200 << 20)
    return (resident() - before) >> 20

with allocator["giving_back"]():
    print(megabytes_kept())
print(megabytes_kept())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's malloc is tuned")
def test_the_large_buffers_of_rare_work_are_not_kept():
    within, after = map(int, subprocess.check_output([sys.executable, "-c", FOR_A_WHILE, ALLOCATOR]).split())
    assert within < 10 and after > 100
