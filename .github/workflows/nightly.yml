name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  # With the repository variable PADMM_GPU_RUNNER unset, everything but the GPU measures is tracked.
  asv:
    runs-on: ${{ vars.PADMM_GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 60
    env:
      TARGET: ${{ vars.PADMM_GPU_RUNNER && 'cuda' || 'auto' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/cache/restore@v4
        with:
          path: .asv/results
          key: asv-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: asv-
      - run: make nightly ARGS="--report report.json -- --padmm-target=$TARGET"
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: .asv/results
          key: asv-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: nightly
          include-hidden-files: true
          path: |
            .asv/html
            .asv/results
            report.json
