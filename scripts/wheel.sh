#!/usr/bin/env bash
# Builds the client's wheel and the portable engine wheel into build/wheels. `make wheel` installs what this needs.
#
#   scripts/wheel.sh CUDA_ARCHITECTURES JOBS
set -euo pipefail
architectures=$1 jobs=$2
cd "$(dirname "$0")/.."
deps=$PWD/.deps work=$PWD/build/wheel wheels=$PWD/build/wheels
export PATH=$deps/wheel/bin:$deps/cuda/bin:$deps/build/bin:$PATH

# What Python loads must share the machine's C++ runtime. So it links against the oldest one that we support, and takes
# the few newer functions from the compiler's static library.
link_against_oldest_runtime() {
  mkdir -p "$work/runtime"
  echo "INPUT(\"$deps/oldest/lib/libstdc++.so.6\" -l:libstdc++.a)" >"$work/runtime/libstdc++.so"
  echo "-L$work/runtime -Wl,--exclude-libs,libstdc++.a"
}

compile() {
  local loaded_by_python
  loaded_by_python=$(link_against_oldest_runtime)
  local defines=(
    AFTERMATH_CUDA=ON "CMAKE_CUDA_ARCHITECTURES=$architectures" "CUDAToolkit_ROOT=$deps/cuda"
    "CMAKE_CUDA_COMPILER=$deps/cuda/bin/nvcc" CMAKE_{CXX,CUDA_HOST}_COMPILER="$deps/wheel/bin/g++"
    CMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache "CMAKE_PREFIX_PATH=$deps/build"
    "CMAKE_LIBRARY_PATH=$(g++ -print-sysroot)/usr/lib64"
    CMAKE_{SHARED,MODULE}_LINKER_FLAGS="$loaded_by_python -Wl,-rpath,$deps/build/lib"
    "CMAKE_EXE_LINKER_FLAGS=-L$deps/build/lib -Wl,-rpath,$deps/build/lib,-rpath-link,$deps/build/lib")
  CMAKE_BUILD_PARALLEL_LEVEL=$jobs python -m build --wheel --no-isolation --outdir "$work/steps" \
    -Cbuild-dir="$work/cmake" "${defines[@]/#/-Ccmake.define.}"
  python -m wheel unpack --dest "$work/steps" "$work"/steps/*.whl
  rm "$work"/steps/*.whl
}

# make_private RUNTIME SUFFIX FOLDER...: gives a copy of one of GCC's runtimes a name of its own, and has the files in
# the folders use it. It keeps its soname, so in the server it also serves the kernels, which ask for the old name.
make_private() {
  local private=${1/.so./-$2.so.} users file
  mv "$1" "$private"
  mapfile -t users < <(find "${@:3}" -type f)
  for file in "${users[@]}"; do
    patchelf --replace-needed "${1##*/}" "${private##*/}" "$file"
  done
  python scripts/rename_versions.py "$private" "${users[@]}"
}

# auditwheel takes the C++ runtime from the machine, and gRPC needs a newer one than most have. So the programs get
# their libraries here. Those that the module loads are set aside, for auditwheel to add under names of their own.
add_libraries() {
  local package=$1 aside=$work/steps/libraries file
  scripts/stage.sh "$package"
  rm "$package"/{LICENSE,lib/libaftermath_kernels.so}
  scripts/licenses.sh "$package/lib" "$(echo "$package"-*.dist-info)/licenses/bundled" "$deps"/{build,cuda}

  # Highway converts half floats with a function that old releases of libgcc_s lack. Its copy comes after the machine's
  # in the search for symbols, so exceptions still unwind through that one.
  mkdir "$aside"
  mv "$package"/lib/lib{hwy,hwy_contrib}.so.* "$aside"
  cp "$package/lib/libgcc_s.so.1" "$aside"
  make_private "$aside/libgcc_s.so.1" highway "$aside"
  mv "$package"/lib/libfmt.so.* "$aside"

  for file in "$package"/lib/lib{stdc++.so.6,gcc_s.so.1}; do
    make_private "$file" programs "$package"/{bin,lib}
  done
  for file in "$package"/{bin,lib}/*; do
    patchelf --force-rpath --set-rpath "\$ORIGIN/../lib:\$ORIGIN/.." "$file"
  done
  for file in "$package"/*.so; do
    patchelf --force-rpath --set-rpath "\$ORIGIN" "$file"
  done
}

rm -rf "$work/steps" "$wheels"
compile
unpacked=$(echo "$work"/steps/aftermath_engine-*)
add_libraries "$unpacked/aftermath_engine"
install -D "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"/nanobind-*.dist-info/licenses/LICENSE \
  "$(echo "$unpacked"/*.dist-info)/licenses/bundled/nanobind/LICENSE"
python -m wheel pack --dest-dir "$work/steps" "$unpacked"
LD_LIBRARY_PATH=$work/steps/libraries auditwheel repair --only-plat --plat manylinux_2_28_x86_64 --wheel-dir "$wheels" \
  "$work"/steps/*.whl
python -m build --wheel --no-isolation --outdir "$wheels" client/python
du -h "$wheels"/*
