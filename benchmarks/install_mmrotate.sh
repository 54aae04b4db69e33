#!/usr/bin/env bash
# Gives mmrotate an environment of its own, from prebuilt CPU packages. Needs micromamba.
# Usage: benchmarks/install_mmrotate.sh [FOLDER [1.x | 0.3]]
set -euo pipefail
peer=$(realpath -m "${1:-.peers/mmrotate}")
[ -e "$peer/installed" ] && exit 0

command -v micromamba >/dev/null || { echo "Install micromamba first." >&2; exit 2; }
create() { micromamba create --yes --quiet --prefix "$peer" --channel conda-forge pip "$@"; }
pip() { "$peer/bin/python" -m pip --quiet "$@"; }

case "${2:-1.x}" in
  1.x)
    create python=3.11 'mmcv=2.2.0=cpu_py311*' 'pytorch=2.10.0=cpu_mkl*' \
      'torchvision=0.25.0=cpu*' 'numpy=2.2'
    # mmrotate 1.0.0rc1 does not import on Python 3.11, so take its maintained fork, with that
    # fork's mmengine. timm is for our own packages, which run there beside it.
    pip uninstall --yes mmengine-lite
    pip install onedl-mmrotate==1.2.1 onedl-mmdetection==3.5.1 onedl-mmengine==0.10.12 \
      'timm>=1.0.20,<1.1'
    ;;
  0.3)
    create python=3.10 'mmcv-full=1.7.1=cpu*' 'pytorch=1.13.1=cpu*' 'torchvision=0.14.1=cpu*' \
      'numpy<2' 'setuptools<80'
    # A later yapf cannot write this mmcv's configs.
    pip install mmrotate==0.3.4 mmdet==2.28.2 'numpy<2' 'opencv-python<4.12' 'yapf<0.40.2'
    ;;
  *) echo "mmrotate's version must be 1.x or 0.3, not $2." >&2; exit 2 ;;
esac
touch "$peer/installed"
