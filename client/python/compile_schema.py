"""Compiles the repository's .proto files into the file that is named, for both wheels.

The package reads descriptors rather than generated modules, so it works beside any version of protobuf.
"""

import subprocess
import sys
from pathlib import Path

flags = [f"--descriptor_set_out={Path(sys.argv[1]).resolve()}", "--include_imports", "--proto_path=."]
command = [sys.executable, "-m", "grpc_tools.protoc", *flags, "aftermath/v1/service.proto"]
subprocess.run(command, cwd=Path(__file__).resolve().parents[2] / "proto", check=True)
