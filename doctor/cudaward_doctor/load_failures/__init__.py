"""Names the cause when loading fails politely: a loader's error message, or a CUDA status."""

from cudaward_doctor.load_failures.refusals import (
    classify,
    executable_stack,
    explain_refusal,
    from_loader,
    no_static_tls,
)
from cudaward_doctor.load_failures.statuses import (
    from_status,
    hidden,
    no_device,
    no_such_gpu,
    without_folder_of,
)
from cudaward_proto.report import Finding

__all__ = [
    "LoadFailure",
    "classify",
    "executable_stack",
    "explain_refusal",
    "from_loader",
    "from_status",
    "hidden",
    "no_device",
    "no_static_tls",
    "no_such_gpu",
    "without_folder_of",
]


class LoadFailure(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.summary)
        self.finding = finding
