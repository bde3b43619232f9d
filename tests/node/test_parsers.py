"""Seeded property tests of the small parsers."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tensorhop.core import hostlist
from tensorhop.core.units import format_clock, format_size, parse_size, parse_time
from tensorhop.node.protocol import messages
from tensorhop.node.schedulers.slurm import allocation as slurm
from tensorhop.node.system import resources

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("n[8-10]", "n8 n9 n10"),
        ("nodes[006,011]", "nodes006 nodes011"),
        ("gpu-compute-dy-g4-[1-2]", "gpu-compute-dy-g4-1 gpu-compute-dy-g4-2"),
        ("c1009a-s17,c1010a-s11", "c1009a-s17 c1010a-s11"),
        ("a[1-2]b[3-4]", "a1b3 a1b4 a2b3 a2b4"),
        ("z, a[09-10] b", "z a09 a10 b"),
    ],
)
def test_host_ranges_expand_in_the_order_written(text, hosts):
    assert hostlist.expand(text) == hosts.split()


@pytest.mark.parametrize("text", ["n[1-", "n]", "n[3-1]", "n[a]", "n[]", "n[1-999999999]", "n[1-999][1-999]"])
def test_a_malformed_or_huge_range_is_refused(text):
    with pytest.raises(ValueError):
        hostlist.expand(text)


@seeded
@given(st.lists(st.from_regex(r"(n|gpu-|r1n)(0?[0-9]|1[01])?", fullmatch=True)))
def test_folding_hosts_loses_nothing(hosts):
    assert hostlist.expand(hostlist.fold(hosts)) == hosts


@pytest.mark.parametrize("text", ["8G", "8gb", "8 GiB", "8192M", " 8.0 g "])
def test_spellings_of_a_size(text):
    assert parse_size(text) == 8 * 2**30


@pytest.mark.parametrize("text", ["90m", "1h30m", "1h 30 min", "1.5h", "1:30:00", "0-01:30:00", "0-1:30", "5400s"])
def test_spellings_of_a_time(text):
    assert parse_time(text) == 5400


@seeded
@given(st.integers(1, 10**8))
def test_times_and_sizes_read_back(number):
    assert parse_time(format_clock(number)) == slurm.parse_duration(format_clock(number)) == number
    assert parse_size(format_size(number * 1024)) == pytest.approx(number * 1024, rel=0.05)


@seeded
@given(st.text("0123456789.:-[], dhmsGgBi\n٣"))
def test_any_text_is_read_or_refused(text):
    for parse in (parse_size, parse_time):
        with contextlib.suppress(ValueError):
            assert parse(text) > 0
    with contextlib.suppress(ValueError):
        assert not any("[" in host for host in hostlist.expand(text))


@seeded
@given(st.text(), st.dictionaries(st.text(), st.floats(allow_nan=False)), st.lists(st.text()))
def test_a_message_is_one_line_and_reads_back(task, metrics, tail):
    message = messages.Exited(messages.Report(task, 1, metrics=metrics), 1, log_tail=tuple(tail))
    assert messages.encode(message).count(b"\n") == 1
    assert messages.decode(messages.encode(message)) == message


def test_the_addresses_of_a_large_job_are_sent_short_and_read_back():
    workers = [f"10.0.{task // 2000}.{task // 8 % 250}:{20000 + task * 7919 % 12000}" for task in range(5000)]
    line = messages.encode(messages.Start(1, {"worker": workers}))
    assert len(line) < len("".join(workers)) / 2 and line.count(b"\n") == 1
    assert messages.decode(line).cluster == {"worker": workers}


_json = st.recursive(
    st.none() | st.integers() | st.sampled_from(["Beat", "Exited", "reports", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["reports", "report", "code"]), inner),
)


@seeded
@given(st.binary() | _json.map(lambda value: json.dumps(value).encode()))
def test_junk_is_a_message_or_a_value_error(line):
    with contextlib.suppress(ValueError):
        assert isinstance(messages.decode(line), messages.Message)


@pytest.mark.parametrize(
    ("given", "ids"),
    [
        ("2,3", ["2", "3"]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("0,-1,1", ["0"]),
        ("GPU-1f,MIG-2", ["GPU-1f", "MIG-2"]),
    ],
)
def test_visible_gpus_are_read_as_cuda_reads_them(monkeypatch, given, ids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    assert [gpu.id for gpu in resources.visible_gpus()] == ids
