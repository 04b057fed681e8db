name: Boards

on:
  workflow_dispatch:
    inputs:
      datasets:
        description: Datasets, as a JSON list
        default: '["youshu", "mealrec-h", "mealrec-l", "bundlerec-food", "bundlerec-clothing", "bundlerec-electronic"]'
      seeds:
        description: Seeds
        default: "3"
      args:
        description: More flags for `bundlebench run --all`, such as --backbone crosscbr
        default: ""

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        dataset: ${{ fromJSON(inputs.datasets) }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - name: Run the trials that have no record
        # Short of a job's six hours, so that what has finished is uploaded. The next run goes on from there.
        timeout-minutes: 330
        env:
          DATASET: ${{ matrix.dataset }}
          SEEDS: ${{ inputs.seeds }}
          MORE: ${{ inputs.args }}
        run: make run PYTHON=python ARGS="--dataset $DATASET --seeds $SEEDS $MORE"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: records-${{ strategy.job-index }}
          # The wildcard keeps the dataset's folder in the artifact.
          path: leaderboards/**/${{ matrix.dataset }}/records/*.json

  propose:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v7
        with:
          pattern: records-*
          merge-multiple: true
          path: leaderboards
      # A pull request that a workflow opens starts no other workflow, so the check runs here.
      - run: make boards PYTHON=python && make check PYTHON=python
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: boards-${{ github.run_id }}-${{ github.run_attempt }}
        run: |
          git add leaderboards README.md docs/findings.md
          if git diff --cached --quiet; then
            echo "There is no new record." >> "$GITHUB_STEP_SUMMARY"
            exit 0
          fi
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git switch --create "$BRANCH"
          git commit -m "Add records and redraw the boards" \
            -m "From $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
          git push origin "$BRANCH"
          gh pr create --fill --base "$GITHUB_REF_NAME" --head "$BRANCH"
