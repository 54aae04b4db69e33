"""Find objects in aerial images as rotated boxes, with Oriented R-CNN and the FGAA-FPN neck.

```python
run = fgaa.train("survey", minutes=20)
run.model.predict("scene.tif").save("ships.gpkg")
```

A mistake in a file raises `DataError`, and a wrong argument or setting raises `UsageError`.
"""

from fgaa.api import doctor, import_checkpoint, load, train
from rs_engine.detection.api import audit, convert, inspect, open_dataset, score
from rs_engine.errors import UsageError
from rs_imagery.errors import DataError

__all__ = [
    "DataError",
    "UsageError",
    "audit",
    "convert",
    "doctor",
    "import_checkpoint",
    "inspect",
    "load",
    "open_dataset",
    "score",
    "train",
]
