"""Print the throughput of alibi-detect's LLR in images per second, for `speed.py --alibi`.

It needs `alibi-detect[tensorflow]` in a separate environment. The networks are not trained, since
training takes hours and does not change the cost of scoring.
"""

import os
import sys

import numpy as np
from meter import measure_seconds

os.environ["TF_USE_LEGACY_KERAS"] = "1"


def main() -> None:
    from alibi_detect.models.tensorflow import PixelCNN
    from alibi_detect.od import LLR

    images = np.load(sys.argv[1])[:96, ..., None].astype(np.float32)
    network = PixelCNN(images.shape[1:], num_resnet=5, num_hierarchies=2, num_filters=32)
    detector = LLR(threshold=0.0, model=network)
    detector.predict(images[:32], batch_size=32)
    print(len(images) / measure_seconds(lambda: detector.predict(images, batch_size=32)))


if __name__ == "__main__":
    main()
