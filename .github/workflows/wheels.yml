name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  # Each wheel is built from the sdist, so that a file missing there cannot go unnoticed.
  wheels:
    needs: sdist
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: sdist
      - run: pipx run 'cibuildwheel>=3.2,<4' --output-dir wheelhouse tensorsan-*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  # These systems install from the sdist, which needs no compiler there.
  without-core:
    needs: sdist
    strategy:
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: sdist
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install tensorsan-*.tar.gz
      - run: |
          echo 'print(1)' > program.py
          tensorsan lint program.py --json report.json
          tensorsan report report.json --html report.html
          tensorsan run program.py 2> error.txt || grep 'native core' error.txt
