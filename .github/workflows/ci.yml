name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, ./run matrix, ./run back-ends]
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates curl bzip2
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory '*'
      - if: matrix.command == './run matrix'
        uses: mamba-org/setup-micromamba@v3
      - run: ${{ matrix.command }}
  bare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - run: sudo apt-get update && sudo apt-get install -y debian-archive-keyring
      - run: sudo ./run bare
