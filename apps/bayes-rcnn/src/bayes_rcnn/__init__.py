"""Find objects in aerial images with Bayes R-CNN, and say how far each can be trusted.

```python
run = bayes_rcnn.train("survey", minutes=20)
run.model.predict("scene.tif").save("ships.gpkg")
```

A mistake in a file raises `DataError`, and a wrong argument or setting raises `UsageError`.
"""

from bayes_rcnn.api import (
    distil,
    doctor,
    load,
    load_background,
    load_superres,
    train,
    train_background,
    train_superres,
)
from rs_engine.detection.api import audit, convert, inspect, open_dataset, score
from rs_engine.errors import UsageError
from rs_imagery.errors import DataError

__all__ = [
    "DataError",
    "UsageError",
    "audit",
    "convert",
    "distil",
    "doctor",
    "inspect",
    "load",
    "load_background",
    "load_superres",
    "open_dataset",
    "score",
    "train",
    "train_background",
    "train_superres",
]
