"""Taking the user's and the machine's names out of a report. Other libraries' errors may quote any path."""

import getpass
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from graformer_deploy.system.files import cache_dir

# A rooted path: /a/b, ~/a, C:\a\b or \\server\a. A folder's name may hold spaces.
_ROOT = r"(?<![\w./:])(?:[A-Za-z]:|~)?[\\/]+"
_FOLDER = r"[^\s\\/'\"][^\\/'\":;,\n]*(?<! )[\\/]+"
_PATH = re.compile(rf"{_ROOT}(?:{_FOLDER})*(?P<name>[^\s\\/'\":;,)]+)")
_LIBRARY = re.compile(r"\.(so|dll|pyd|dylib)\b")


def anonymous(value: Any, private_paths: Sequence[Path] = ()) -> Any:
    """A copy of JSON data whose strings hold no path, user name or host name. Libraries' file names are kept.

    Args:
        value: Lists, dictionaries, strings and numbers.
        private_paths: Files that the user named, which may be quoted as they were given or by name alone.
    """
    paths = [cache_dir(), Path.cwd(), *private_paths, *(path.resolve() for path in private_paths)]
    names = {platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    with suppress(KeyError, OSError, RuntimeError):  # a container's user may have no name and no home
        names[getpass.getuser()] = "<user>"
    with suppress(KeyError, OSError, RuntimeError):
        paths.append(Path.home())
    for path in paths:
        for spelling in (str(path), path.as_posix(), repr(str(path))[1:-1]):
            names[spelling] = "/folder"  # still a path, so that what follows it goes too
    names |= {path.name: "<path>" for path in private_paths}
    longest_first = sorted((name for name in names if name.strip("./\\")), key=len, reverse=True)
    known = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, longest_first))})(?![^\W_])")

    def clean(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: clean(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [clean(inner) for inner in item]
        if isinstance(item, str):
            return _PATH.sub(_without_folders, known.sub(lambda match: names[match[0]], item))
        return item

    return clean(value)


def _without_folders(path: re.Match) -> str:
    return f"<path>/{path['name']}" if _LIBRARY.search(path["name"]) else "<path>"
