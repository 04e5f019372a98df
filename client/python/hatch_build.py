"""Compiles the repository's .proto files into the package.

The package reads descriptors rather than generated modules, so it works beside any version of protobuf.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileSchema(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:  # noqa: ARG002
        root = Path(self.root)
        if (root / "PKG-INFO").exists():  # A source distribution, which has the schema already.
            return
        flags = [f"--descriptor_set_out={root}/src/aftermath/schema.binpb", "--include_imports", "--proto_path=."]
        command = [sys.executable, "-m", "grpc_tools.protoc", *flags, "aftermath/v1/service.proto"]
        subprocess.run(command, cwd=root / "../../proto", check=True)
