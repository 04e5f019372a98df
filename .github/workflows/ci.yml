name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # The runners have no GPU and no nvcc, so this tests the CPU back end. The wheel and the image compile CUDA.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: .ci/run
        env:
          CCACHE_COMPILERCHECK: content

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag aftermath .
      - name: Serve a request from a read-only root, with no GPU
        run: |
          docker run --detach --name aftermath --read-only --cap-drop ALL aftermath --allow-plaintext
          docker exec aftermath aftermath nms --wait --boxes '[[0,0,9,9]]' --scores '[0.5]' --iou-threshold 0.5
          docker exec aftermath healthcheck.sh
          docker stop aftermath
          test "$(docker wait aftermath)" = 0
