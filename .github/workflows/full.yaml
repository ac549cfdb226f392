# The slow tests, every night and before a release. The binary is built once, and the shards run side by side.
name: Full tests

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    outputs:
      shards: ${{ steps.shards.outputs.shards }}
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@1.95
      - run: make static
      - uses: actions/upload-artifact@v4
        with:
          name: training-operator
          path: target/*/release/training-operator
      - id: shards
        run: echo "shards=$(make --silent shards | jq --raw-input --null-input --compact-output '[inputs]')" >>"$GITHUB_OUTPUT"

  test:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.build.outputs.shards) }}
    env:
      SHARD: ${{ matrix.shard }}
      OPERATOR_BINARY: ${{ github.workspace }}/target/x86_64-unknown-linux-gnu/release/training-operator
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # some tests build earlier releases
      - uses: dtolnay/rust-toolchain@1.95
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v4
        with:
          name: training-operator
          path: target
      - run: chmod +x "$OPERATOR_BINARY"
      - name: Test, as root so that the tests on real nodes run
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" make test-full
