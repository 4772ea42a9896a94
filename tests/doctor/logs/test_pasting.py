"""What happens to a log on its way to a bug report changes nothing, and junk does no harm."""

import io
import json
import random
import textwrap
import tracemalloc

import pytest

from cudaward_doctor.logs import explain, explain_text
from cudaward_doctor.logs.text import CHUNK
from tests.doctor.logs.corpus import LOGS, verdict
from tests.sampling import some


def each_line(change):
    return lambda log: "".join(f"{change(line)}\n" for line in log.splitlines())


def cut_at(width):
    return each_line(lambda s: "\n".join(s[at : at + width] for at in range(0, len(s), width)))


def wrapped_at(width):
    return each_line(lambda line: textwrap.fill(line, width))


def prefixed(prefix):
    return each_line(lambda line: prefix + line)


CHANGES = {
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "colours": each_line(lambda s: "\x1b[31m" + s.replace(" ", "\x1b[0m \x1b[1;31m") + "\x1b[0m"),
    "markdown": lambda log: prefixed("> ")(f"```\n{log}```"),
    "ci": prefixed("2025-01-02T03:04:05.6789012Z "),
    "syslog": prefixed("Jan  2 03:04:05 plum python[4410]: "),
    "compose": prefixed("trainer-1  | [rank0]: "),
    "logging": prefixed("2025-01-02 03:04:05,678 - plum.fit - ERROR - "),
    "unknown": prefixed("<7>job/42:out "),
    "docker": each_line(lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"})),
    "cut": cut_at(80),
    "cut narrow": cut_at(47),
    "wrapped": wrapped_at(72),
    "cut, then quoted": lambda log: prefixed("> ")(cut_at(100)(log)),
    "stamped, then wrapped": lambda log: wrapped_at(100)(prefixed("[12:00:01 INFO] ")(log)),
}


@pytest.fixture(scope="module")
def verdicts():
    return {name: verdict(log) for name, log in LOGS.items()}


@pytest.mark.parametrize("change", CHANGES)
def test_the_verdict_survives(change, verdicts):
    for name in some(LOGS, 3, list(CHANGES).index(change)):
        assert verdict(CHANGES[change](LOGS[name])) == verdicts[name], name


def test_what_powershell_redirects():
    log = LOGS["cudnn-code-126.txt"]
    assert explain(io.BytesIO(log.replace("\n", "\r\n").encode("utf-16"))) == explain_text(log)


def mangled(chance):
    data = bytearray("".join(chance.sample(list(LOGS.values()), chance.randint(1, 3))).encode())
    for _ in range(chance.randint(0, 8)):
        at, size = chance.randint(0, len(data)), chance.randint(0, 40)
        junk = chance.choice([b"", chance.randbytes(size), data[at : at + size] * 9, b"9" * 5000])
        data[at : at + chance.randint(0, size)] = junk
    return bytes(data[: chance.randint(0, 2 * len(data))])


def test_junk_and_truncation_give_a_report():
    chance = random.Random(0)
    samples = [mangled(chance) for _ in some(range(400), 3)]
    samples += [b"", b'"imageIndex" "frames":[' + b"[" * 100_000, b'{"log":"' + b"\\" * 999 + b"}"]
    for sample in samples:
        report = explain(io.BytesIO(sample))
        assert json.dumps(report.to_dict()) and str(report)


@pytest.mark.parametrize("name", ["torch-nvjitlink.txt", "ips-report.txt"])
@pytest.mark.parametrize("share", [0.75, 1])
def test_a_fault_is_found_where_windows_meet(name, share, verdicts):
    filler = "step ok\n" * (int(CHUNK * share) // 8 - 30)
    assert verdict(filler + LOGS[name] + filler) == verdicts[name]


def test_one_endless_line_takes_bounded_memory(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b" " * 24 * CHUNK + b"libcudnn.so.8: file too short")
    tracemalloc.start()
    with path.open("rb") as stream:
        report = explain(stream)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert report.findings[0].cause == "corrupt-library"
    assert peak < 16 * CHUNK


def test_a_complaint_in_a_program_s_own_words_is_found_at_either_end():
    filler, complaint = "step ok\n" * (CHUNK // 4), "plum: no usable GPU\n"
    assert verdict(complaint + filler) == verdict(filler + complaint) == ("no-device", None)
