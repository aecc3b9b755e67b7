"""Which PyTorch this is. The backend uses interfaces that change between releases."""

import re

import torch

OLDEST, NEWEST = (2, 6), (2, 16)
VERSION = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])

if not OLDEST <= VERSION <= NEWEST:
    supported = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
    raise ImportError(f"netfold supports PyTorch {supported}, and this is {torch.__version__}")
