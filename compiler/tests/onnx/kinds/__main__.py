"""Write the cases of one module, each as a folder in the ONNX test-data layout.

python kinds MODULE FOLDER
"""

import importlib
import sys
from pathlib import Path

for index, case in enumerate(importlib.import_module(sys.argv[1]).cases()):
    try:
        case.write(Path(sys.argv[2]) / f"{index:03}")
    except Exception as error:
        error.add_note(f"in case {index}: {case.model.graph.node}")
        raise
