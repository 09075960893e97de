"""Sphinx's settings for the self-study site."""

import gc
import sys

# The process is short-lived, and the trees that it builds are slow to search for garbage.
gc.disable()

# jsonschema, which nbformat loads, spends two seconds on this optional checker of web addresses.
sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]

project = "Loopcraft"
extensions = ["myst_nb", "autograder.site.extension"]

nb_execution_mode = "off"
nb_merge_streams = True
nb_render_image_options = {"alt": "The figure that the code above draws"}
myst_heading_anchors = 3
myst_enable_extensions = ["strikethrough", "attrs_block"]
# A lesson's headings follow JupyterLab's rules, which allow a skipped level.
suppress_warnings = ["myst.header", "misc.highlighting_failure"]
# Code must keep its quotes and dashes also where an author left the backticks out.
smartquotes = False

html_theme = "furo"
html_title = "Loopcraft"
templates_path = ["templates"]
html_static_path = ["static"]
html_css_files = ["loopcraft.css"]
html_js_files = ["scrolling.js", "practice.js"]
html_favicon = "static/icon.svg"
pygments_style = "a11y-light"
pygments_dark_style = "a11y-dark"
html_theme_options: dict[str, object] = {"top_of_page_buttons": []}
html_copy_source = False
html_show_sourcelink = False
html_show_copyright = False
html_use_index = False
