"""Puts a running model in a notebook's output or a page. Its files lie outside, so the output stays small."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from course_utils.files import write_whole
from course_utils.render import markup as m
from course_utils.render.view import View
from course_utils.settings import BROWSER_FOLDER
from course_utils.web import link
from course_utils.web.errors import ExportError
from course_utils.web.exporting import model_files
from course_utils.web.folder import write_files
from course_utils.web.pages import as_json, page, source

_BUTTON = "min-width:36px;height:36px;border-radius:6px;font:inherit;color:inherit;cursor:pointer;"
_BUTTON += f"{m.border()}background:{m.tint(m.GREY, 0.12)};touch-action:manipulation;"


def button(text: object, style: str = "padding:0 12px", **attributes: object) -> Markup:
    # Or JupyterLab takes the keys for itself.
    return m.tag(
        "button", text, type="button", data_lm_suppress_shortcuts="true", style=_BUTTON + style, **attributes
    )


@dataclass(frozen=True)
class Exhibit:
    """A model with its controls."""

    kind: str  #: The name of its script, and of its class.
    title: str
    controls: Markup
    still: Markup  #: What stands in for the controls where they can't work.
    compile: Callable[[], tuple[dict[str, Any], list[str]]]

    def _html(self, note: str, *scripts: Markup) -> Markup:
        still = m.tag("div", self.still, m.div(m.quiet(m.prose(note))), class_="lc-instead")
        live = m.tag("div", self.controls, class_="lc-live", style="display:none") if scripts else None
        box = m.tag(
            "div", still, live, *scripts, class_=f"lc-{self.kind}", role="group", aria_label=self.title
        )
        return m.root(box)

    def written(self, folder: Path, address: str) -> tuple[Markup, str]:
        """Writes the files, and gives HTML that loads them from `address`, with a sentence for a terminal."""
        try:
            if advice := link.missing():
                raise ExportError(advice)
            files = model_files(*self.compile())
            files["exhibit.js"] = f"{source('runtime.js')}document.currentScript.loopcraft =\n{self._script}"
            version = hashlib.sha256((files["model.js"] + files["exhibit.js"]).encode()).hexdigest()[:8]
            alone = self._loading("This needs JavaScript, and the files beside this page.", ".", version)
            write_files(folder, files | {"index.html": page(self.title, alone, runtime=False)})
        except (ExportError, OSError) as error:
            return self._html(f"This can't run here. {error}"), f"{self.title}: this can't run here. {error}"
        note = f"If no controls appear here, run the cell again, or open `{address}/index.html` in a browser."
        return self._loading(note, address, version), f"{self.title}: open {address}/index.html in a browser."

    def draw(self, name: str) -> None:
        View(*self.written(beside_notebook() / name, f"{BROWSER_FOLDER}/{name}")).draw()

    def one_file(self) -> str:
        """Gives a page that has the runtime, the code and the weights inside it."""
        model, chunks = self.compile()
        start = f"({self._script})(document.currentScript.parentNode, {as_json(model | {'chunks': chunks})})"
        script = m.tag("script", Markup(f"{source('runtime.js')}{start}"))
        return page(
            self.title, self._html("This needs JavaScript. Open it in a browser.", script), runtime=False
        )

    @property
    def _script(self) -> str:
        return source(f"{self.kind}.js")

    def _loading(self, note: str, address: str, version: str) -> Markup:
        # JupyterLab turns a link's relative address into one that its server answers.
        anchor = m.tag("a", href=f"{address}/exhibit.js", data_version=version, style="display:none")
        return self._html(note, anchor, m.tag("script", Markup(source("reach.js"))))


def beside_notebook() -> Path:
    """Gives the folder for a notebook's exhibits, which git is told to leave out."""
    folder = Path(BROWSER_FOLDER)
    try:
        if not folder.exists() and not link.missing():
            write_whole(folder / ".gitignore", b"*\n")
    except OSError:
        pass  # Writing the exhibit meets the same obstacle, and names it.
    return folder
