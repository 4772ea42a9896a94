"""The system rejects a library's signature."""

from cudaward_doctor.cause import Cause, Check, replay
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes.proposal import Proposal, advise, command, run


def _fix(fact: Observed) -> Proposal:
    if fact.host.shows("windows"):
        return advise(
            "Reinstall it. If a policy such as Smart App Control blocks it, allow it there."
        )
    return advise(
        "Reinstall it with a package manager. If you trust it, clear its quarantine "
        "(`xattr -d com.apple.quarantine`) or sign it again (`codesign --force --sign -`). A "
        "Python with library validation takes only its maker's libraries: use python.org's or "
        "conda's."
    )


cause = Cause(
    "code-signature",
    "The system does not accept the signature of {lib}.",
    _fix,
    Check(replay, "gives the loader's reason"),
)
cause.state(
    "unsigned",
    "{path} has no code signature, and arm64 code cannot run without one.",
    lambda fact: run(
        "Sign it for this Mac.",
        command(fact.host, "codesign", "-fs", "-", fact.host.seen(fact.library or "")),
    ),
)
cause.root("""
    code signature in ({lib}) not valid for use in process
    {lib}<|)> not valid for use in process
    {lib}: <code signature invalid|code signing blocked mmap|required code signature missing>
    {lib} (<code signature invalid|missing code signature|code signature in>
    {lib} cannot be opened because the developer cannot be verified
    {lib} can't be opened because Apple cannot check it
    [WinError <577|4551>]...Error loading {lib} or one of its dependencies
    """)
cause.error("""
    Code Signature Invalid
    <Namespace|namespace:> CODESIGNING
    library load disallowed by system policy
    Application Control policy has blocked this file
    Windows cannot verify the digital signature
    [WinError <577|4551>]
    """)
