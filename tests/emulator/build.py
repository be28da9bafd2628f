"""Building the stand-in's libcuda.so.1, once for each state of its source."""

import hashlib
import platform
import shutil
import subprocess
from functools import cache
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

from filelock import FileLock
from helpers import unavailable
from platformdirs import user_cache_path

FLAGS = ["-std=c++20", "-O2", "-march=native", "-fvect-cost-model=dynamic", "-fno-trapping-math", "-fno-math-errno"]
LINK_FLAGS = ["-shared", "-fPIC", "-fno-semantic-interposition", "-Wl,-Bsymbolic,-soname,libcuda.so.1"]


def cuda_include_dir():
    """The folder of cuda.h, from NVIDIA's wheel."""
    try:
        return next(Path(file.locate()).parent for file in files("nvidia-cuda-runtime") if file.name == "cuda.h")
    except PackageNotFoundError:
        unavailable("needs cuda.h: pip install nvidia-cuda-runtime")


@cache
def driver_library():
    if platform.system() != "Linux" or not shutil.which("g++"):
        unavailable("the emulated GPU needs Linux and g++")
    sources = sorted(Path(__file__).parent.glob("*/*.[ch]pp"))
    command = ["g++", *FLAGS, *LINK_FLAGS, "-isystem", str(cuda_include_dir())]
    recipe = repr([command, platform.node(), *(source.read_text() for source in sources)])
    library = user_cache_path("gfdeploy-tests") / hashlib.sha256(recipe.encode()).hexdigest()[:16] / "libcuda.so.1"
    library.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(library.with_name("lock")):
        if not library.exists():
            # As one translation unit, the standard headers are read once.
            unit = "".join(f'#include "{source}"\n' for source in sources if source.suffix == ".cpp")
            partial = library.with_name("partial")
            subprocess.run([*command, "-o", partial, "-x", "c++", "-"], input=unit, text=True, check=True)
            partial.rename(library)
    return library
