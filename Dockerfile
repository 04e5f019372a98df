# The server and the command line, for any NVIDIA GPU from sm_75 up or for none. docs/deployment.md says how to run it.

FROM docker.io/library/debian:12-slim AS build

# Debian removes a version from its archive when it fixes it, so a pinned one would soon not install.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates g++ make \
 && rm -rf /var/lib/apt/lists/*
COPY --from=docker.io/mambaorg/micromamba:2.6.1 /bin/micromamba /usr/local/bin/
ENV MAMBA_ROOT_PREFIX=/opt/conda PATH=$PATH:/opt/cuda/bin
WORKDIR /src

COPY scripts/environments/cuda.yml scripts/environments/
RUN micromamba env create --quiet --yes --prefix /opt/cuda --file scripts/environments/cuda.yml

COPY Makefile environment.yml ./
COPY scripts/install-deps.sh scripts/
RUN make deps

COPY CMakeLists.txt LICENSE ./
COPY scripts/licenses.sh scripts/stage.sh scripts/
COPY cmake cmake
COPY kernels kernels
COPY proto proto
COPY server server
COPY client client
COPY bench bench

# cmake/CudaArchitectures.cmake lists those of a release.
ARG CUDAARCHS=release
ARG JOBS
RUN --mount=type=cache,target=/root/.cache/ccache \
    make stage JOBS="${JOBS:-$(nproc)}" CMAKE_FLAGS=-DAFTERMATH_CUDA=ON \
 && scripts/licenses.sh build/stage/lib build/stage/licenses .deps/build /opt/cuda


FROM docker.io/library/debian:12-slim

LABEL org.opencontainers.image.title="Aftermath" \
      org.opencontainers.image.description="Post-processing for vision models, over gRPC" \
      org.opencontainers.image.licenses="Apache-2.0"

COPY --from=build /src/build/stage /opt/aftermath
COPY deploy/healthcheck.sh /opt/aftermath/bin/

# Some clusters mount NVIDIA's driver in /usr/local/nvidia, and leave finding it to the image.
ENV PATH=/opt/aftermath/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    AFTERMATH_LISTEN=0.0.0.0:50051 \
    AFTERMATH_HTTP_LISTEN=0.0.0.0:9464 \
    AFTERMATH_LOG_FORMAT=json

# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=3s --start-period=2m CMD ["healthcheck.sh"]
ENTRYPOINT ["aftermath-server"]
