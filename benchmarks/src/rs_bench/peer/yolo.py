"""`yolo.py IMAGE.npy` is Ultralytics' side of `rs-bench speed --only ultralytics`.

Each line of standard input names a runtime. It prints the seconds that YOLO26n-obb then took on the
image. Its weights are random, which costs the same. Only Ultralytics' public calls are used.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def works(path: Path) -> dict[str, Callable[[], Any]]:
    """Return the work for each runtime."""
    # Neither package may report to its makers, or keep settings outside the scratch folder.
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(path.parent))
    os.environ.update(YOLO_AUTOINSTALL="false", ORT_DISABLE_TELEMETRY="1")
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    os.chdir(path.parent)
    import openvino
    from ultralytics import YOLO

    image, model = np.load(path), YOLO("yolo26n-obb.yaml")
    file = YOLO("yolo26n-obb.yaml").export(format="onnx", imgsz=len(image))
    options = {"INFERENCE_NUM_THREADS": os.cpu_count(), "ENABLE_HYPER_THREADING": True}
    request = openvino.Core().compile_model(file, "CPU", options).create_infer_request()

    def in_openvino() -> Any:
        """Return the boxes, which this network gives without NMS."""
        pixels = np.multiply(image.transpose(2, 0, 1)[None], np.float32(1 / 255), order="C")
        return request.infer(pixels, share_inputs=True)

    return {
        "torch": lambda: model.predict(image, imgsz=len(image), device="cpu", verbose=False),
        "openvino": in_openvino,
    }


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    offered = works(Path(sys.argv[1]))
    print("seconds", 0, file=answers, flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        offered[line.strip()]()
        print("seconds", time.perf_counter() - started, file=answers, flush=True)
