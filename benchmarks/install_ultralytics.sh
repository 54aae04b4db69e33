#!/usr/bin/env bash
# Gives Ultralytics an environment of its own, since it is under the AGPL. Needs uv.
# Usage: benchmarks/install_ultralytics.sh [FOLDER]
set -euo pipefail
peer=${1:-.peers/ultralytics}
uv venv --quiet --allow-existing --python 3.11 "$peer"
uv pip install --quiet --python "$peer" ultralytics-opencv-headless onnx onnxruntime onnxscript \
  onnxslim openvino torch==2.14.1 torchvision==0.29.1
