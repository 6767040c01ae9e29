# The plugin's own tests. The two padmm workflows are those of `padmm init`, on the shipped suites.
name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  without-gpu:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make lint
      - run: make test

  matrix:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.11.0", "2.12.1", "2.13.0", "2.13.0+cpu", "2.14.1", "2.15.0", "2.16.0"]
    env:
      PIP_EXTRA_INDEX_URL: ${{ endsWith(matrix.torch, '+cpu') && 'https://download.pytorch.org/whl/cpu' || '' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make matrix MATRIX=${{ matrix.torch }}

  # Set the repository variable PADMM_GPU_RUNNER to a runner's label to switch this on.
  with-gpu:
    if: >-
      vars.PADMM_GPU_RUNNER != '' &&
      (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ${{ vars.PADMM_GPU_RUNNER }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make gpu
