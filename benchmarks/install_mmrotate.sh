#!/usr/bin/env bash
# Gives mmrotate 1.x an environment of its own, from prebuilt CPU packages.
# Usage: benchmarks/install_mmrotate.sh [FOLDER]. Needs micromamba.
set -euo pipefail
peer=$(realpath -m "${1:-.peers/mmrotate}")
[ -e "$peer/installed" ] && exit 0

command -v micromamba >/dev/null || { echo "Install micromamba first." >&2; exit 2; }
micromamba create --yes --quiet --prefix "$peer" --channel conda-forge python=3.11 pip \
  'mmcv=2.2.0=cpu_py311*' 'pytorch=2.10.0=cpu_mkl*' 'torchvision=0.25.0=cpu*' 'numpy=2.2'
# mmrotate 1.0.0rc1 does not import on Python 3.11, so take its maintained fork, with that fork's
# mmengine. timm is for our own packages, which run there beside it.
"$peer/bin/python" -m pip uninstall --yes --quiet mmengine-lite
"$peer/bin/python" -m pip install --quiet \
  onedl-mmrotate==1.2.1 onedl-mmdetection==3.5.1 onedl-mmengine==0.10.12 'timm>=1.0.20,<1.1'
touch "$peer/installed"
