"""Puts the binary that FOREBAY_BIN names into the wheel, and tags the wheel by what it needs."""

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ARCHITECTURES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
# Of the libraries that every manylinux system has, these are all that Rust links to.
EVERYWHERE = re.compile(
    r"(libc|libm|libdl|librt|libpthread|libutil|libgcc_s|ld-linux[\w-]*)\.so\.\d"
)
OLDEST_GLIBC = 17


def linux_tag(binary: Path) -> str:
    libraries: list[str] = []
    glibc = OLDEST_GLIBC
    with binary.open("rb") as file:
        elf = ELFFile(file)
        architecture = ARCHITECTURES[elf["e_machine"]]
        for section in elf.iter_sections():
            if isinstance(section, DynamicSection):
                libraries += [vars(tag)["needed"] for tag in section.iter_tags("DT_NEEDED")]
            elif isinstance(section, GNUVerNeedSection):
                names = " ".join(
                    v.name for _, versions in section.iter_versions() for v in versions
                )
                glibc = max([glibc, *map(int, re.findall(r"GLIBC_2\.(\d+)", names))])
    if not all(EVERYWHERE.fullmatch(library) for library in libraries):
        return f"linux_{architecture}"
    return f"manylinux_2_{glibc}_{architecture}"


def macos_tag(binary: Path) -> str:
    """Claims no macOS older than the one that it is built on."""
    architecture = subprocess.check_output(["lipo", "-archs", binary], text=True).split()[0]
    return f"macosx_{platform.mac_ver()[0].split('.')[0]}_0_{architecture}"


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Without a binary the wheel is pure Python, and its user sets FOREBAY_BIN at run time.
        if version == "editable" or not os.environ.get("FOREBAY_BIN"):
            return
        binary = Path(os.environ["FOREBAY_BIN"]).resolve(strict=True)
        with binary.open("rb") as file:
            is_elf = file.read(4) == b"\x7fELF"
        if not is_elf and platform.system() != "Darwin":
            raise ValueError(f"{binary} is not a Linux program")
        build_data["tag"] = f"py3-none-{linux_tag(binary) if is_elf else macos_tag(binary)}"
        build_data["pure_python"] = False
        build_data["force_include"][str(binary)] = "forebay/bin/forebay"
        for name in ("LICENSE-APACHE", "LICENSE-MIT"):
            build_data["extra_metadata"][str(Path(self.root, "../..", name).resolve())] = name
