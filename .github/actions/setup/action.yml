name: Set up
description: Python, and a pip that takes the CPU build of torch, which is far smaller.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version-file: .python-version
        cache: pip
        cache-dependency-path: |
          pyproject.toml
          constraints.txt
    - shell: bash
      run: |
        echo "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu" >> "$GITHUB_ENV"
