name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # .ci/run is written for Debian and root. The tests mount disks and make namespaces, which needs
    # --privileged, and --init reaps the daemons that they stop.
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume /dev:/dev
    steps:
      - uses: actions/checkout@v4
        with:
          # tests/compatibility installs released commits from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Own the checkout, so that git trusts it under any HOME
        run: chown -R root:root .
      - name: Lint and every test run
        run: .ci/run
      - name: Self-test
        if: ${{ !cancelled() }}
        run: .venv/bin/worktreectl doctor --self-test

  macos:
    runs-on: macos-15
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install as a user would
        run: |
          python3 -m venv "$RUNNER_TEMP/installed"
          "$RUNNER_TEMP/installed/bin/python" -m pip install .
      - name: Self-test
        shell: bash
        run: |
          "$RUNNER_TEMP/installed/bin/worktreectl" doctor --self-test --edits 500 \
            | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
      - name: The suite
        if: ${{ !cancelled() }}
        # The tests' own helpers still use pidfds and /proc, so this step is expected to fail until
        # they are ported. Its log shows what is left to do.
        continue-on-error: true
        timeout-minutes: 90
        # With CI set, a skip fails, and here the tests that need root or Linux's tools skip. The
        # usual TMPDIR of macOS is too long for the tests' sockets.
        run: env -u CI TMPDIR=/tmp make test-portable
