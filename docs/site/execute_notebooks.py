"""Execute the notebooks named on the command line, and store their outputs in them.

Figures are stored as PNG images, which git hosts display. Rendering them needs Chrome or Chromium.
"""

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image


def execute_notebook(path: Path) -> None:
    """Replace the outputs of the notebook at `path`."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, record_timing=False)
    client.execute(cwd=path.parent, env=os.environ | {"PLOTLY_RENDERER": "png"})
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_transient(output)]
            for output in cell.outputs:
                if image := output.get("data", {}).get("image/png"):
                    output.data["image/png"] = quantize_image(image)
    nbformat.write(notebook, path)


def is_transient(output: nbformat.NotebookNode) -> bool:
    """Return whether `output` is a message or a progress bar, which depend on the computer."""
    if output.output_type == "display_data":
        return "image/png" not in output.data
    return output.get("name") == "stderr"


def quantize_image(encoded_png: str) -> str:
    """Return a base64-encoded PNG with a palette of 256 colors, which is several times smaller."""
    image = Image.open(io.BytesIO(base64.b64decode(encoded_png))).convert("RGB")
    stream = io.BytesIO()
    image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=3).save(stream, "PNG", optimize=True)
    return base64.b64encode(stream.getvalue()).decode()


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        execute_notebook(Path(argument))
