name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 * * 1"

permissions:
  contents: read

env:
  VOXPORT_REQUIRE_WEIGHTS: "1"
  UV_TORCH_BACKEND: cpu # CUDA's libraries would fill a runner's disk

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-slow, test-funasr, test-nemo, test-installs]
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # a test runs the commits of earlier releases
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/setup-node@v7 # for onnxruntime-web
        with:
          node-version-file: .node-version
      - run: make ${{ matrix.target }}

  # The weekly run takes the latest release of every library, in place of the pinned ones.
  parity:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - if: github.event_name == 'schedule'
        run: echo "CONSTRAINTS=" >> "$GITHUB_ENV"
      - run: make export-all
      - run: make rknn PLATFORM=rk3588 ARGS=--thorough
      - run: make rknn PLATFORM="rk3562 rk3566 rk3568 rk3576"
      - run: make parity ARGS="--json --html parity.html --markdown $GITHUB_STEP_SUMMARY" > parity.json
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: parity
          path: |
            parity.html
            parity.json
            build/*/manifest.json
