name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: test (${{ matrix.servers }} servers)
    strategy:
      fail-fast: false
      matrix:
        # The oldest and newest versions are those that docs/sources/postgres.md and mysql.md claim.
        # MariaDB is always the distribution's: 10.6 on Ubuntu 22.04, and 10.11 on 24.04.
        include:
          - { servers: default, runner: ubuntu-24.04, postgres: "", mysql: "" }
          - { servers: oldest, runner: ubuntu-22.04, postgres: "13", mysql: "8.0" }
          - { servers: newest, runner: ubuntu-24.04, postgres: "18", mysql: "9" }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    env:
      POSTGRES_VERSION: ${{ matrix.postgres }}
      MYSQL_VERSION: ${{ matrix.mysql }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt && rustup default 1.95.0
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.runner }}
      - uses: mamba-org/setup-micromamba@v2 # For the test servers that Ubuntu lacks.
      - run: bash .ci/run
