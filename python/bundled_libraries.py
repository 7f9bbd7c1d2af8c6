"""The pinned Abseil and nlohmann_json, made fit to go into the wheel."""

import json
import re
import shutil
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

# conda-forge's Abseil takes two symbols from a newer libstdc++ than manylinux_2_28 has, and each
# has an older form. A version is named by its text and by that text's ELF hash. The package's
# checksum is pinned, so these bytes occur nowhere else.
_OLDER_FORMS = {
    b"GLIBCXX_3.4.29\0": {
        b"GLIBCXX_3.4.29\0": b"GLIBCXX_3.4",
        struct.pack("<I", 0x0297F879): struct.pack("<I", 0x08922974),
        b"_ZSt28__throw_bad_array_new_lengthv\0": b"_ZSt17__throw_bad_allocv",
    },
    b"GLIBCXX_3.4.30\0": {
        b"GLIBCXX_3.4.30\0": b"GLIBCXX_3.4.11",
        struct.pack("<I", 0x0297F840): struct.pack("<I", 0x0297F861),
    },
}
_NOTICE = "Abseil's libraries were changed to import two symbols of libstdc++ in their older forms.\n"


def _for_older_libstdcxx(library: bytes) -> bytes:
    for version, changes in _OLDER_FORMS.items():
        if version in library:
            for new, old in changes.items():
                library = library.replace(new, old.ljust(len(new), b"\0"))
    return library


class BundledLibraries:
    """It installs them into the user's cache, if need be."""

    def __init__(self, root: Path, scratch: Path) -> None:
        script = [
            'source "$0" && bundled_libraries',
            root / "third_party/launcher/install.sh",
        ]
        answer = subprocess.check_output(["bash", "-c", *map(str, script)], text=True)
        self._prefix = Path(answer.rstrip("\n"))
        self.include = self._prefix / "include"
        self._abseil = scratch / "abseil"
        self._abseil.mkdir()
        for library in self._prefix.glob("lib/libabsl_*.so.*"):
            # log_flags would give simulate flags of its own.
            if not library.name.startswith("libabsl_log_flags."):
                (self._abseil / library.name).write_bytes(
                    _for_older_libstdcxx(library.read_bytes())
                )

    def link_inputs(self) -> list[str | Path]:
        return ["-Wl,--as-needed", *sorted(self._abseil.iterdir())]

    def copy_those_needed_by(self, users: Iterable[Path], folder: Path) -> None:
        for user in users:
            for match in re.findall(rb"libabsl_\w+\.so[.\d]+", user.read_bytes()):
                if not (copy := folder / match.decode()).exists():
                    shutil.copyfile(self._abseil / copy.name, copy)
                    self.copy_those_needed_by([copy], folder)

    def copy_licenses(self, folder: Path) -> None:
        for record in self._prefix.glob("conda-meta/*.json"):
            package = json.loads(record.read_text())
            shutil.copytree(
                Path(package["extracted_package_dir"]) / "info/licenses",
                folder / package["name"],
            )
        (folder / "libabseil/NOTICE").write_text(_NOTICE)
