# Builds the wheels, the source distribution and the Spark plug-in's JARs, and keeps them as artifacts of the run. It
# publishes nothing.
#
# This workflow has been linted with actionlint, but it has not been run, and nothing has been built on macOS or Arm.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: Wheel for ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The wheel uses Python's stable ABI, so one build serves every supported version.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --release --locked --out dist
      - name: Name the example's hot key with the installed wheel
        shell: bash
        working-directory: examples/cities
        run: |
          python -m pip install --no-index ../../dist/*-abi3-*.whl
          unskew diagnose eventlog.zstd --map-path file:/warehouse=warehouse | grep "city = 'Москва'"
          python -c "import unskew; print(unskew.profile('warehouse/orders', 'city'))" | grep "Москва"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
          if-no-files-found: error

  sdist:
    name: Source distribution
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          rust-toolchain: "1.95"
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  plugin-library:
    name: Plug-in library for ${{ matrix.processor }}
    runs-on: ${{ matrix.runner }}
    # AlmaLinux 8 has a C library as old as those of the Spark platforms' images, so the plug-in's library loads there.
    container: almalinux:8
    timeout-minutes: 30
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, processor: x86_64 }
          - { runner: ubuntu-24.04-arm, processor: aarch64 }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: dnf install --assumeyes gcc
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: "1.95"
      - run: cargo build --release --locked --package unskew-plugin
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.processor }}
          path: target/release/libunskew_plugin.so
          if-no-files-found: error

  plugin:
    name: Plug-in for Spark ${{ matrix.line }}
    needs: plugin-library
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        line: ["3.5", "4.1", "4.3"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      # Each library lands in a folder named after its artifact, such as linux-x86_64.
      - uses: actions/download-artifact@v5
        with:
          pattern: linux-*
          path: target/plugin/native
      - run: |
          mv target/plugin/native/linux-x86_64/libunskew_plugin.so .
          scripts/build-plugin ${{ matrix.line }} libunskew_plugin.so
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.line }}
          path: target/plugin/${{ matrix.line }}/unskew-spark-${{ matrix.line }}.jar
          if-no-files-found: error
