"""Short names for a command's inputs."""

import re
import unicodedata
from collections.abc import Sequence


def get_input_names(paths: Sequence[str]) -> list[str]:
    """Return each path's last component that is no glob, without file extensions; `-2`, `-3` tell repeats apart."""
    names: list[str] = []
    for path in paths:
        components = [component for component in path.split("/") if component.strip(".") and "*" not in component]
        stem = re.sub(r"(?<=.)(\.[A-Za-z][A-Za-z0-9]*)+$", "", components[-1]) if components else "input"
        name = stem = unicodedata.normalize("NFC", stem.encode(errors="backslashreplace").decode())
        number = 1
        while name in names:
            number += 1
            name = f"{stem}-{number}"
        names.append(name)
    return names
