"""Draw the pictures of the page on plots by running its code: ``python docs/images/plots.py``."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
# A block of code, and the picture that follows it, if any.
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n!\[[^\n]*\]\(images/([^\n]*)\))?", re.DOTALL | re.MULTILINE)

if __name__ == "__main__":
    namespace = {}
    for code, name in BLOCK.findall((HERE.parent / "plots.md").read_text("utf-8")):
        exec(code, namespace)
        if name:
            plt.savefig(HERE / name, dpi=80, pil_kwargs={"optimize": True})
        plt.close("all")
