name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a test builds an earlier release
      - uses: dtolnay/rust-toolchain@1.95
        with:
          components: clippy, rustfmt
      - uses: mamba-org/setup-micromamba@v2
      - name: Lint and test, as root so that the tests on real nodes run
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@1.95
      - uses: mamba-org/setup-micromamba@v2
      - run: make audit
