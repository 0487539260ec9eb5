"""Run the tutorials that draw their own pictures, and save those into docs/images."""

import doctest
from pathlib import Path

from cavity.plot.saving import save_figure

DOCS = Path(__file__).parents[1] / "docs"
# For each page, its figures' variables and their files.
PICTURES = {
    "diagnosis": {
        "before": "diagnosis-before",
        "climb": "diagnosis-fit",
        "after": "diagnosis-after",
        "starts": "diagnosis-starts",
    },
    "images": {"denoising": "denoising", "stereo": "stereo"},
    "satisfiability": {"board": "sudoku", "threshold": "sat-threshold"},
    "threshold": {"figure": "threshold"},
    "onsager": {"figure": "onsager"},
}

if __name__ == "__main__":
    for page, pictures in PICTURES.items():
        names = {}
        for example in doctest.DocTestParser().get_examples((DOCS / f"{page}.md").read_text()):
            exec(example.source, names)
        for variable, name in pictures.items():
            save_figure(names[variable], DOCS / "images" / f"{name}.png", dpi=90)
