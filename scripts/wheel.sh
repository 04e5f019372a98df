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
    "CMAKE_EXE_LINKER_FLAGS=-L$deps/build/lib -Wl,-rpath,$deps/build/lib")
  CMAKE_BUILD_PARALLEL_LEVEL=$jobs python -m build --wheel --no-isolation --outdir "$work/steps" \
    -Cbuild-dir="$work/cmake" "${defines[@]/#/-Ccmake.define.}"
  python -m wheel unpack --dest "$work/steps" "$work"/steps/*.whl
  rm "$work"/steps/*.whl
}

# auditwheel takes the C++ runtime from the machine, and gRPC needs a newer one than most have. So the programs get
# their libraries here, and auditwheel adds only those that the module loads.
add_libraries_of_programs() {
  local package=$1 file
  scripts/stage.sh "$package"
  rm "$package"/{LICENSE,lib/libaftermath_kernels.so}
  scripts/licenses.sh "$package/lib" "$(echo "$package"-*.dist-info)/licenses/bundled" "$deps"/{build,cuda}
  mkdir "$work/steps/libraries"
  mv "$package"/lib/lib{fmt,hwy,hwy_contrib}.so.* "$work/steps/libraries"

  # Under its usual name, auditwheel would take the runtime for the machine's. It keeps its soname, so in the server it
  # also serves the kernels, which ask for that name.
  mv "$package/lib/libstdc++.so.6" "$package/lib/libstdc++-programs.so.6"
  for file in "$package"/{bin,lib}/*; do
    patchelf --replace-needed libstdc++.so.6 libstdc++-programs.so.6 "$file"
    patchelf --force-rpath --set-rpath "\$ORIGIN/../lib:\$ORIGIN/.." "$file"
  done
  for file in "$package"/*.so; do
    patchelf --force-rpath --set-rpath "\$ORIGIN" "$file"
  done
}

rm -rf "$work/steps" "$wheels"
compile
unpacked=$(echo "$work"/steps/aftermath_engine-*)
add_libraries_of_programs "$unpacked/aftermath_engine"
install -D "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"/nanobind-*.dist-info/licenses/LICENSE \
  "$(echo "$unpacked"/*.dist-info)/licenses/bundled/nanobind/LICENSE"
python -m wheel pack --dest-dir "$work/steps" "$unpacked"
LD_LIBRARY_PATH=$work/steps/libraries auditwheel repair --only-plat --plat manylinux_2_28_x86_64 --wheel-dir "$wheels" \
  "$work"/steps/*.whl
python -m build --wheel --no-isolation --outdir "$wheels" client/python
du -h "$wheels"/*
