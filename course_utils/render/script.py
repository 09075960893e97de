"""A learner's own TVMScript, with the lines that a finding names marked."""

from course_utils.render import code
from course_utils.render import markup as m
from course_utils.render.view import View
from course_utils.report import ScriptPicture


def script_view(picture: ScriptPicture) -> View:
    width = len(str(max(picture.lines, default=0)))
    html, texts = [], []
    for number, text in picture.lines.items():
        is_marked = number in picture.marked
        sign = f"{'▸' if is_marked else ' '} {number:>{width}}  "
        html.append(code.line(text, sign, m.RED * is_marked))
        texts.append(sign + text)
    return View(m.root(code.STYLE, code.listing(*html)), "\n".join(texts))
