name: padmm

on:
  pull_request:
  merge_group:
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
          fetch-depth: 0 # for the base
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install
        # These versions decide what is compiled. Change them in both padmm workflows together.
        run: |
          python -m venv --clear "$RUNNER_TEMP/padmm"
          source "$RUNNER_TEMP/padmm/bin/activate"
          python -m pip install torch==2.14.1 -e '.[dev]'
      # The base's results, so that a second push costs one run.
      - uses: actions/cache/restore@v5
        with:
          path: ~/.cache/pytest-padmm
          key: padmm-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: padmm-
      - name: Gate
        env:
          CI_BASE_COMMIT: ${{ github.event.merge_group.base_sha }}
          CI_BASE_BRANCH: ${{ github.base_ref || github.event.repository.default_branch }}
        # The report goes to the run's summary. `padmm accept report.json` takes its results.
        run: |
          source "$RUNNER_TEMP/padmm/bin/activate"
          python -m pytest suites --padmm --padmm-target=cpu,sm_90 \
            --padmm-base "${CI_BASE_COMMIT:-origin/$CI_BASE_BRANCH}" \
            --padmm-report=report.json --padmm-report=report.html
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() }}
        with:
          path: ~/.cache/pytest-padmm
          key: padmm-${{ github.run_id }}-${{ github.run_attempt }}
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
          fetch-depth: 0 # for the base
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install
        # These versions decide what is compiled. Change them in both padmm workflows together.
        run: |
          python -m venv --clear "$RUNNER_TEMP/padmm"
          source "$RUNNER_TEMP/padmm/bin/activate"
          python -m pip install torch==2.14.1 -e '.[dev]'
      - name: Gate
        env:
          CI_BASE_COMMIT: ${{ github.event.merge_group.base_sha }}
          CI_BASE_BRANCH: ${{ github.base_ref || github.event.repository.default_branch }}
        # The report goes to the run's summary. `padmm accept report.json` takes its results.
        run: |
          source "$RUNNER_TEMP/padmm/bin/activate"
          python -m pytest suites --padmm --padmm-target=cuda \
            --padmm-base "${CI_BASE_COMMIT:-origin/$CI_BASE_BRANCH}" \
            --padmm-report=report.json --padmm-report=report.html
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report-with-gpu
          path: |
            report.json
            report.html

  # Make this job the required check. GitHub would count a skipped with-gpu as passed.
  padmm:
    needs: [without-gpu, with-gpu]
    if: ${{ always() }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - name: Verdict
        env:
          WITHOUT_GPU: ${{ needs.without-gpu.result }}
          WITH_GPU: ${{ needs.with-gpu.result }}
          GPU_RUNNER: ${{ vars.PADMM_GPU_RUNNER }}
        run: |
          echo "without-gpu: $WITHOUT_GPU, with-gpu: $WITH_GPU"
          test "$WITHOUT_GPU" = success
          if [ -z "$GPU_RUNNER" ]; then
            echo "::notice::No latency was checked, since PADMM_GPU_RUNNER is not set."
          elif [ "$WITH_GPU" = skipped ]; then
            echo "::error::A fork's code does not run on the GPU. Push it to a branch of this repository."
            exit 1
          else
            test "$WITH_GPU" = success
          fi
