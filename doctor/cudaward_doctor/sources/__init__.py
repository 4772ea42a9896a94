"""Facts from the disk, which every command that has one at hand shares.

libraries  why a library was not found, and why nvcc will not compile
packages   Python packages that disagree, are damaged, or lack CUDA
kernel     the driver's kernel module and its device files
"""

from cudaward_doctor.facts import Basis, Observed, SignName
from cudaward_doctor.host import Host


def observed(
    host: Host, basis: Basis, sign: SignName, library: str | None, *evidence: str, **fields: str
) -> Observed:
    return Observed(host, basis, library, sign=sign, fields=fields, evidence=list(evidence))
