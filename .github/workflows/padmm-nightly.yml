name: padmm nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: write # for the branch padmm-history, which keeps asv's results

concurrency:
  group: padmm-nightly

jobs:
  # With the repository variable PADMM_GPU_RUNNER unset, everything but latency is tracked.
  asv:
    runs-on: ${{ vars.PADMM_GPU_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 120
    env:
      TARGET: ${{ vars.PADMM_GPU_RUNNER && 'cuda' || 'cpu,sm_90' }}
      RESULTS: ".asv/results"
      GIT_AUTHOR_NAME: padmm nightly
      GIT_AUTHOR_EMAIL: padmm@example.invalid
      GIT_COMMITTER_NAME: padmm nightly
      GIT_COMMITTER_EMAIL: padmm@example.invalid
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install
        # These versions decide what is compiled. Change them in both padmm workflows together.
        run: |
          python -m venv --clear "$RUNNER_TEMP/padmm"
          source "$RUNNER_TEMP/padmm/bin/activate"
          python -m pip install torch==2.14.1 -e '.[dev]'
      - name: Restore the history
        id: restore
        run: |
          last=$(git rev-parse --quiet --verify origin/padmm-history ||
            git commit-tree -m "Start the history" "$(git mktree </dev/null)")
          git worktree add --force --detach "$RESULTS" "$last"
      - name: Measure
        run: |
          source "$RUNNER_TEMP/padmm/bin/activate"
          python -m pytest_padmm nightly --report report.json -- --padmm-target="$TARGET"
      - name: Keep the history
        if: ${{ !cancelled() && steps.restore.outcome == 'success' }}
        run: |
          git -C "$RESULTS" add --all
          git -C "$RESULTS" commit --allow-empty -m "Measure $GITHUB_SHA"
          git push origin "$(git -C "$RESULTS" rev-parse HEAD):refs/heads/padmm-history"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: nightly
          include-hidden-files: true
          path: |
            .asv/html
            report.json
