"""A library crashed or gave up while it was being loaded, and nothing deeper is known."""

from cudaward_doctor.cause import Cause, Check, replay, shows
from cudaward_doctor.causes import _deaths
from cudaward_doctor.facts import Death
from cudaward_doctor.fixes import libraries
from cudaward_doctor.fixes.proposal import Proposal

cause = Cause(
    "crash-on-load",
    "{lib} crashed while it was being loaded.",
    "Reinstall or rebuild it, and check that this copy is the one you meant to use.",
    Check(replay, "shows the stack, and any lookup that failed just before"),
    Check("python -X faulthandler your_script.py", "shows an import under way"),
)
cause.rule(Death)(lambda x: _deaths.verdict(cause, x) if x.loading and not x.hung else None)
cause.error(
    """
    A dynamic link library (DLL) initialization routine failed
    [WinError 1114]
    1114]...Error loading {lib} or one of its dependencies
    {lib}, error code: 1114
    LoadLibrary failed with error 1114
    """,
    "A DLL failed in its own start-up code. Most often an old Visual C++ runtime was loaded first.",
    libraries.VISUAL_CPP.adding(
        "Import the package before any other, since PyQt and others bring an old one of their own. "
        "If that is not it, try its previous release, or one with no AVX for an old processor."
    ),
    otherwise="library-conflict cpu-unsupported",
)
cause.ending(
    "DsoLoader::GetDsoHandle",
    "TensorFlow failed to open a library, and crashed while saying so: its message reads "
    "LD_LIBRARY_PATH, which is unset.",
    Proposal("variables", "Set LD_LIBRARY_PATH to anything, to see the message."),
    library="_pywrap_tensorflow.so",
    only_if=shows("crashed"),
)
cause.state(
    "cudnn-refused",
    "cuDNN refused to start, though the driver and cuBLAS work.",
    lambda fact: libraries.cudnn(fact.host, fact.fields["cuda"], "--upgrade").adding(
        "A guess: it is too old for the GPU, or too new for the driver."
    ),
)
