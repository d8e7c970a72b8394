"""The lines that load a converted model. The card prints them, and the export is checked by running them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from models.converting.tokenizing import Tokenization

Text = str | tuple[str, str]

OPENING = """def classify(texts):
    if isinstance(texts, str) or not len(texts):
        raise ValueError("classify takes a list of one or more texts")
"""


@dataclass(frozen=True)
class Usage:
    """A user's words reach the code only through `repr`, so they cannot become code or end the block."""

    needs: str
    """The libraries, in words."""
    imports: str
    body: str
    """Given `folder`, it defines `classify(texts)`."""
    example: str
    notes: Sequence[str]
    """Lines of Markdown."""

    def lines(self) -> list[str]:
        code = (
            f'{self.imports}\n\nfolder = Path(".")  # Where this file lies.\n{self.body}\n\n\n{self.example}'
        )
        opening = (
            f"It needs {self.needs}, and not episweep. Run this in the model's folder, or change `folder`:"
        )
        return [opening, "", "```python", code, "```", "", *self.notes]

    def load(self, folder: Path) -> Callable[[Sequence[Text]], Any]:
        names: dict[str, Any] = {"folder": folder}
        exec(f"{self.imports}\n{self.body}", names)
        return names["classify"]


def standard_imports(tokenization: Tokenization, *modules: str) -> str:
    own = () if tokenization.prepares else ("re", "unicodedata")
    return "\n".join([*(f"import {name}" for name in (*modules, *own)), "from pathlib import Path"])


def preparing_source(tokenization: Tokenization) -> str:
    return "" if tokenization.prepares else f"{tokenization.preparation.source()}\n\n\n"


def example_texts(tokenization: Tokenization) -> str:
    if tokenization.preparation.is_paired:
        return 'texts = [("A text.", "Its pair."), ("Another text.", "The second half of that.")]'
    return 'texts = ["A text.", "Another, somewhat longer text."]'


def about_preparing(tokenization: Tokenization) -> str:
    done = (
        "The tokenizer does all of that, so pass new texts as they are."
        if tokenization.prepares
        else "New texts need the same, and this tokenizer cannot do it: `prepare` above does."
    )
    return (
        f"{tokenization.preparation.describe()} {done} `episweep predict` gives no answer for a text that is "
        "then empty, so leave such texts out."
    )
