#!/usr/bin/env bash
# Installs one group of dependencies. The Makefile calls this when it first needs the group.
#
#   scripts/install-deps.sh conda|apt|none GROUP
#
# GROUP is build, interpreter, python, engine-interpreter, or the name of a file in scripts/environments.
set -euo pipefail
cd "$(dirname "$0")/.."
route=$1 group=$2

fail() {
  echo "error: $*" >&2
  exit 1
}

# Each group has a prefix of its own, so that adding one never changes what another was built against.
conda_environment() {
  local prefix=$PWD/.deps/$1 file=$2 conda
  conda=$(type -P micromamba mamba conda | head -n 1 || true)
  conda=${conda:-${MAMBA_EXE:-${CONDA_EXE:-}}}
  [[ $conda ]] || fail "DEPS=conda needs micromamba, mamba or conda on the PATH"
  echo "Installing $file into .deps/$1"
  rm -rf "$prefix"
  "$conda" env create --quiet --yes --prefix "$prefix" --file "$file"
}

apt_packages() {
  type -P apt-get >/dev/null ||
    fail "found neither micromamba, mamba, conda nor apt-get. Install one, or see docs/building.md for DEPS=none"
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Installs a file of requirements, and the client from this checkout, into the Python of a prefix.
python_packages() {
  ".deps/$1/bin/python" -m pip install --quiet --root-user-action ignore --requirement "$2" --editable client/python
}

case $route/$group in
  conda/build)
    conda_environment build environment.yml
    version=$(g++ -dumpversion 2>/dev/null || echo 0)
    [[ ${CXX:-} ]] || ((${version%%.*} >= 12)) || conda_environment compiler scripts/environments/compiler.yml
    ;;
  conda/interpreter) conda_environment python scripts/environments/python.yml ;;
  apt/build)
    apt_packages g++ ccache cmake ninja-build pkgconf libcli11-dev libevent-dev libexif-dev libfmt-dev libgrpc++-dev \
      libhwy-dev libpng-dev libprotobuf-dev libspdlog-dev libssl-dev libturbojpeg0-dev libyaml-cpp-dev libzip-dev \
      nlohmann-json3-dev prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
    ;;
  conda/engine-interpreter) conda_environment engine scripts/environments/engine.yml ;;
  apt/engine-interpreter)
    apt_packages python3-dev python3-venv
    /usr/bin/python3 -m venv --clear .deps/engine
    ;;
  conda/engine | apt/engine) python_packages engine client/engine/requirements.txt ;;
  apt/test) apt_packages libgmock-dev libgtest-dev ;;
  apt/interpreter)
    apt_packages libgl1 libglib2.0-0 python3-venv
    python3 -m venv --clear .deps/python
    ;;
  conda/python | apt/python) python_packages python tests/python/requirements.txt ;;
  # conda-forge has no protobuf libraries for Go or Java.
  conda/stubs | apt/stubs)
    apt_packages default-jdk-headless golang-go golang-google-grpc-dev golang-google-protobuf-dev \
      libgeronimo-annotation-1.3-spec-java libgrpc-java libguava-java libprotobuf-java protobuf-compiler \
      protobuf-compiler-grpc-java-plugin protoc-gen-go protoc-gen-go-grpc
    ;;
  conda/* | apt/*) conda_environment "$group" "scripts/environments/$group.yml" ;;
  none/*) ;;
  *) fail "DEPS is '$route'; it can be conda, apt or none" ;;
esac
