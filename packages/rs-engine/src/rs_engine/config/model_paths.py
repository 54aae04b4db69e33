"""Where a run keeps its model. This imports no torch, so a command can check a path at once."""

from os import PathLike
from pathlib import Path

from rs_engine.errors import UsageError

MODEL_FILE, REPORT_FILE = "model.safetensors", "report.html"
_OTHER_FORMATS = (".bin", ".ckpt", ".h5", ".npz", ".onnx", ".pkl", ".pt", ".pth", ".zip")


def model_path(path: str | PathLike[str]) -> Path:
    """Return the model file to read, given that file or its run folder. It must exist."""
    path = getattr(path, "file", None) or path  # A loaded model stands for its file.
    file = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise UsageError(f"{file}: no such model file. Give a run's {MODEL_FILE}, or its folder.")
    if file.suffix.lower() == ".onnx":
        raise UsageError(f"{file} is an export, for other programs. Give the run's {MODEL_FILE}.")
    return file


def model_target(out: str | PathLike[str]) -> Path:
    """Return the model file to write, given that file or a folder for it."""
    if (out := Path(out)).suffix.lower() == ".safetensors":
        return out
    if out.is_file() or (out.suffix.lower() in _OTHER_FORMATS and not out.is_dir()):
        raise UsageError(f"{out} cannot hold a model. Give a .safetensors file, or a folder.")
    return out / MODEL_FILE
