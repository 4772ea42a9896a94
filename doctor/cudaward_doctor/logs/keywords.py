"""The last resort: a guess from the words of an error that no sign knows.

Each row of a sign's `keywords` has regular expressions with spaces between. One line of the log
must hold them all, in any order and any case. Of the rows that fit it, the longest counts.
"""

import re
from collections.abc import Iterator

from cudaward_doctor.cause import SIGNS
from cudaward_doctor.facts import Basis, Fact, Observed, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.logs.messages import HARMLESS
from cudaward_doctor.logs.phrases import spellings
from cudaward_doctor.logs.reading import Reading
from cudaward_doctor.logs.text import squeeze

_LONGEST_LINE = 400
_MOST_LINES = 10
_PICKED_OUT = 250  # characters; whoever pastes no more has picked the complaint out already
_ERROR = re.compile(r"(?:Error|Exception|(?i:error|fatal))\]?:")
_DENIAL = re.compile(
    r"(?i)error|exception|fatal|fail|not\b|n't|\b(no|neither|too|un[ais]\w+|mis\w+|incom\w+)\b"
)
# Code that a traceback quotes, a condition, and a program that only does without a faster way.
_NO_FAULT = re.compile(
    r"raise |print\(|KeyError|INFO|TF-TRT"
    r"|(?i:(?<!\. )\b(if|when) |fall(ing)? ?back|instead|skip|ignor|problem|slow)"
)


def facts(reading: Reading, host: Host) -> list[Fact]:
    """At most one, from the last error that any row fits."""
    rows = [(row.split(), i) for i, sign in enumerate(SIGNS) for row in sign.keywords.splitlines()]
    rows = sorted((row for row in rows if row[0]), key=lambda row: -len(row[0]))
    for line in () if host.shows("gpu-works", "did-without") else _complaints(reading.ends):
        for words, number in rows:
            if all(re.search(word, line, re.IGNORECASE) for word in words):
                fact = Observed(host, Basis.QUOTED, sign=number, is_doubtful=True)
                fact.weight, fact.evidence = Weight.SYMPTOM, [line]
                if SIGNS[number].holds_for(fact):
                    return [fact]
    return []


def _complaints(text: str) -> Iterator[str]:
    is_picked_out = len(text) <= _PICKED_OUT
    complaint = _DENIAL if is_picked_out else _ERROR
    lines = [line[:_LONGEST_LINE] for line in text.splitlines() if complaint.search(line)]
    for line in reversed(lines[-_MOST_LINES:]):
        around = squeeze(text if is_picked_out else line)
        is_harmless = any(each.pattern.search(around) for each in spellings(HARMLESS))
        if not is_harmless and not _NO_FAULT.search(line):
            yield line.strip()
