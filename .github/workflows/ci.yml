name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: make test PYTHON=python
      - run: make lint PYTHON=python

  boards:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      # This comes first, since a run redraws boards.
      - name: Check that the committed boards follow from their records
        run: make check PYTHON=python
      - name: Run every plugin on the synthetic data
        run: make run PYTHON=python
      - name: Show the board
        # A summary cannot show a job's files, so its figures and records are in the artifact.
        run: sed -E '/^!\[/d; s/\[([^]]*)\]\([^)]*\)/\1/g' leaderboards/demo/README.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        with:
          name: demo-board
          path: leaderboards/demo
