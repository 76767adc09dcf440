# /// script
# requires-python = "==3.11.*"
# dependencies = ["librosa==0.11.0", "numpy==2.4.6", "soundfile==0.14.0"]
# ///
"""Times librosa on tpuft's log-mel features. Run as `librosa_features.py MANIFEST`.

`plain` is the call that librosa documents. `tuned` builds the filters and the window once, and so
is the fastest way found. Neither counts the import or the first clip, which compiles code, and
neither stores anything.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import librosa
import numpy as np

RATE = 16_000
FRAMES: dict[str, Any] = {"n_fft": 512, "win_length": 400, "hop_length": 160}
FILTERS = librosa.filters.mel(sr=RATE, n_fft=512, n_mels=80)
WINDOW = librosa.filters.get_window("hann", 400)


def plain(path: str) -> Any:
    """Computes one clip's frames."""
    samples = librosa.load(path, sr=RATE)[0]
    return np.log(librosa.feature.melspectrogram(y=samples, sr=RATE, n_mels=80, **FRAMES) + 1e-6)


def tuned(path: str) -> Any:
    """Computes the same frames."""
    spectrum = librosa.stft(librosa.load(path, sr=RATE)[0], window=WINDOW, **FRAMES)
    return np.log(FILTERS @ (spectrum.real**2 + spectrum.imag**2) + 1e-6)


def main() -> None:
    """Times one pass of each."""
    paths = [line.split("\t")[0] for line in Path(sys.argv[1]).read_text().splitlines()[1:]]
    np.testing.assert_allclose(plain(paths[0]), tuned(paths[0]), atol=1e-3)
    figures = {}
    for way in (plain, tuned):
        start = time.perf_counter()
        figures["frames"] = sum(way(path).shape[1] for path in paths)
        figures[way.__name__] = time.perf_counter() - start
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
