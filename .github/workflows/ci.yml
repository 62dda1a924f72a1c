name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    # The image has Rust, a C++ compiler, Python and Chrome.
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The tests take programs from the commits of earlier releases.
          fetch-depth: 0
      - name: Install valgrind, without which its tests are skipped
        run: sudo apt-get update -qq && sudo apt-get install -qq --no-install-recommends valgrind
      - run: .ci/run
