name: padmm

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: padmm-${{ github.ref }}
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
      - name: Install
        # These versions decide what is compiled. Change them in both padmm workflows together.
        run: |
          python -m pip install torch==2.14.1 -e '.[dev]'
      - name: Gate
        # The report goes to the run's summary. `padmm accept report.json` takes its results.
        run: |
          python -m pytest suites --padmm --padmm-target=cpu,sm_90 \
            --padmm-report=report.json --padmm-report=report.html
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report-without-gpu
          path: |
            report.json
            report.html

  # Set the repository variable PADMM_GPU_RUNNER to a runner's label to switch this on.
  with-gpu:
    if: >-
      vars.PADMM_GPU_RUNNER != '' &&
      (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ${{ vars.PADMM_GPU_RUNNER }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install
        # These versions decide what is compiled. Change them in both padmm workflows together.
        run: |
          python -m pip install torch==2.14.1 -e '.[dev]'
      - name: Gate
        # The report goes to the run's summary. `padmm accept report.json` takes its results.
        run: |
          python -m pytest suites --padmm --padmm-target=cuda \
            --padmm-report=report.json --padmm-report=report.html
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report-with-gpu
          path: |
            report.json
            report.html
