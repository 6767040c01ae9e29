name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  without-gpu:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make lint
      - run: make check ARGS='--padmm-report=report.json --padmm-report=report.html'
      - run: make test ARGS='-n 2 --dist loadgroup'
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-without-gpu
          path: report.*

  # Set the repository variable PADMM_GPU_RUNNER to a runner's label to switch this on.
  with-gpu:
    if: >-
      vars.PADMM_GPU_RUNNER != '' &&
      (github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ${{ vars.PADMM_GPU_RUNNER }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make check ARGS='--padmm-target=cuda -n 8 --padmm-report=report.json --padmm-report=report.html'
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-with-gpu
          path: report.*
