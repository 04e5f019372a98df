"""Renames the recent symbol versions of a runtime library that the wheel carries, in it and in the files that use it.

    rename_versions.py LIBRARY USER...

auditwheel takes a version such as GLIBCXX_3.4.30 as a need of the machine, even if the wheel holds the library. In
lower case it names our copy alone. What a file needs from any other library stays as it is, for auditwheel to check.
"""

import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

AFTER_MANYLINUX_2_28 = re.compile(r"GLIBCXX_3\.4\.(2[5-9]|[3-9]\d)|CXXABI_1\.3\.(1[2-9]|[2-9]\d)|GCC_([89]|\d\d)\..*")

# A version's name, the name's place among the strings, and the place of its hash in the file.
Version = tuple[str, int, int]


def defined_versions(elf: ELFFile) -> Iterator[Version]:
    section = elf.get_section_by_name(".gnu.version_d")
    offset = section["sh_offset"]
    for definition, names in section.iter_versions():
        first = next(names)
        yield first.name, first["vda_name"], offset + 8
        offset += definition["vd_next"]


def needed_versions(elf: ELFFile, library: str) -> Iterator[Version]:
    for section in elf.iter_sections("SHT_GNU_verneed"):
        offset = section["sh_offset"]
        for need, versions in section.iter_versions():
            entry = offset + need["vn_aux"]
            for version in versions if need.name == library else ():
                yield version.name, version["vna_name"], entry
                entry += version["vna_next"]
            offset += need["vn_next"]


def rename(path: Path, library: Path) -> None:
    with path.open("r+b") as file:
        elf = ELFFile(file)
        strings = elf.get_section_by_name(".dynstr")["sh_offset"]
        versions = defined_versions(elf) if path == library else needed_versions(elf, library.name)
        for name, name_offset, hash_offset in list(versions):
            if AFTER_MANYLINUX_2_28.fullmatch(name):
                file.seek(strings + name_offset)
                file.write(name.lower().encode())
                file.seek(hash_offset)
                file.write(struct.pack("<I", ELFHashTable.elf_hash(name.lower())))


if __name__ == "__main__":
    for argument in set(sys.argv[1:]):
        rename(Path(argument), Path(sys.argv[1]))
