name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        script: [run, package]
    # `.ci/run` installs Debian's packages, and some of its tests make network namespaces.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    env:
      XDG_CACHE_HOME: /cache
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-go@v5
        with: {go-version: stable, cache: false}
      - uses: actions/setup-node@v4
        with: {node-version: 22}
      - uses: actions/cache@v4
        with:
          path: /cache
          key: ${{ matrix.script }}-${{ hashFiles('Cargo.lock') }}
      # The image's Python has no pip for `.ci/run` to fetch this with.
      - run: apt-get update -qq && apt-get install -qq -y python3-yaml
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/${{ matrix.script }}
        env:
          LOOKOUT_WITHOUT_SHARED: 1
