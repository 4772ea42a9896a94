"""A small grammar for complaints that every program words in its own way.

A sign's `prose` holds regular expressions, one a line, over text as `logs.text.squeeze` leaves it:
in lower case, with no spaces, quotes or underscores. The spaces here are for the reader.
"""

IS = "(is|are|was|were|has been)?"
A = "(the|an?|any|your)?"
CANNOT = "((could|can|did|does) no?t|cant|(unable|not able|fail(ed|s)?) to)"
FIND = "(find|locate|detect|auto-detect)"
LOAD = f"({FIND}|(dynamically)? load|dlopen|open)"
ABSENT = (
    f"({IS} (no?t (found|detected|available|present|installed)|unavailable)|(is|are) missing"
    "|(could|can) no?t be (found|located|loaded|detected)|: (command)? not found|: no such file)"
)
_SORT = "(compatible|capable|enabled|supported|usable|valid|suitable|available|visible|-)"
GPUS = (
    f"{_SORT}{{0,2}} (cuda|nvidia|gpu) (cuda|gpu|{_SORT}){{0,3}}"
    r"(device|card|graphics card|hardware|(?<=gpu)(?!comp|mem|supp|kern|info|driv))(s|\(s\))?"
)
DRIVER = "(nvidia|cuda|gpu) (cuda|gpu|graphics|display|kernel)? (drivers?|kernel module)"
LIBRARY = (
    "(?P<cuda>(lib)?(cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc|nvvm|nvjitlink"
    r"|cutensor|cupti(?=\.is)|cuda(?=\.[sd])|nvcuda|nvcuvid|nvidia-ml|nvml(?=\.d)|nvinfer))"
    r"([a-z\d.-]{0,20}?\.(so|dylib|dll)(\.\d+|\.\[0-9\])*)? (shared|dynamic)? (library|dso|dll)?"
)
OLD = f"{IS} (too (old|low)|outdated|out of date|insufficient|(older|lower|less) than)"
BUILT = "(compiled?|buil[dt]|linked|configured|installed)"
VERSION = r"(version)? :? v? \(?[\d.,]*\)?"
# Not if the program only does without a faster way.
MATTERS = "(?!.{0,150}(fall(ing)? back|disabl(ed|ing) (?!device|gpu)|instead|skipp|slow))"
# Before a status whose words any program might use.
CUDA_SAYS = r"(cuda (runtime|driver)? (api)? (error|failure)|gpuassert) (at .{0,150}?|\D{0,9})\W*"

# For a sign's `keywords`, which are matched against a line as it stands.
GPU_WORD = r"(?<![/\\.\w-])(cuda|gpus?|nvidia|graphics\scard|accelerator)(?![/\\\w]|\.\w|:\d|-cu)"
MISSING_WORD = (
    r"(not|n't)\s(be\s|been\s)?(found|find|load|install|locate|open|exist|set)|missing|no\ssuch"
    r"|(fail\w*|unable)\sto\s(load|find|open|locate)"
)
REFUSED_WORD = r"(not|n't|longer)\s(be\s)?(support|compatible)|unsupported|incompatible"
