"""Writes tests/data/models/gguf with llama.cpp's own quantiser.

From the checkout: `python -m tests.data.makers.make_gguf PATH/TO/llama-quantize OUT`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lineage.family import wide_model, write_gguf

quantise, out = sys.argv[1], Path(sys.argv[2])
out.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory() as scratch:
    write_gguf(source := Path(scratch, "source.gguf"), wide_model(), "F32")
    for kind in ("Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "IQ4_NL", "IQ4_XS"):
        subprocess.run([quantise, source, out / f"{kind}.gguf", kind], check=True)
