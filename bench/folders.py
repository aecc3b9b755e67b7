"""Where the benchmark and the build are."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
