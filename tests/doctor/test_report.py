"""A report as text."""

from cudaward_proto.report import Finding, Fix, Loader, Report

FIX = Fix("Install it.", {"LD_LIBRARY_PATH": "/new", "LD_PRELOAD": None}, ["pip install new"])
FINDING = Finding("library-missing", "libnew.so", "libnew.so is\nnot there.", [], FIX)


def test_commands_come_before_the_variables_that_lead_to_what_they_install():
    assert str(Report([FINDING])).splitlines()[-3:] == [
        "  $ pip install new",
        "  $ export LD_LIBRARY_PATH=/new",
        "  $ unset LD_PRELOAD",
    ]


def test_repr_is_one_line():
    loader = Loader("ld.so", ["/lib/libc.so.6"] * 200, [])
    assert repr(Report([], loader)) == "<Report: No fault was found.>"
    verdict = r"libnew.so is\nnot there. [library-missing]"
    assert repr(Report([FINDING], loader)) == f"<Report: {verdict}>"
    assert repr(Report([FINDING] * 3)) == f"<Report: {verdict}, and 2 more>"
