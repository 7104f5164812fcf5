# Builds, audits and tests a wheel for each platform. It publishes nothing.
name: wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          cache: false
      # Go's programs are static, and the container has the runner's files under /host.
      - name: Lend Go to the container
        run: echo "CIBW_ENVIRONMENT_LINUX=PATH=\$PATH:/host$(go env GOROOT)/bin" >> "$GITHUB_ENV"
      - uses: pypa/cibuildwheel@v4.4.0
        with:
          config-file: pybuild/cibuildwheel.toml
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl
