"""The site in a browser: its search, and its pages on a phone. No lesson is run for these."""

import base64
import functools
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest

from autograder.site.publish import publish
from tests.build.sample import NAME, make_course
from tests.site import axe, phone

PAGE = f"assignments/{NAME}/{NAME}.html"
FILLER = "Nothing of note is said in this sentence. " * 40
MORE = f"""
+++

## Moving blocks

{FILLER}Then `compute_at` moves a producer. {FILLER}

| Primitive | What it does | Example | Undone by |
|---|---|---|---|
| `reverse_compute_inline` | Substitutes a consumer | `sch.reverse_compute_inline(block)` | `cache_write` |

## Cutting loops

A cut of 4096 is quantised. Text such as `<img src=x onerror=alert(1)>` stays text.

<details><summary>A secret</summary>

The okapi is at the back, in a 7 × 7 bird-cage.

</details>

```{{code-cell}} ipython3
outer, inner = sch.split(loop, factors=[None, 8])  # A line of code that is much wider than any phone is.
```

## Windows

Max-pooling follows a 3 × 3 kernel, and no 13 × 3 one. Its properties are few.

## Names

Call `avg_pool2d` or `nn.BatchNorm2d`, then `conv1x1`. A row-major layout suits RoPE.

## `emit_te` does the chores

With `sch` in hand, split the work.

See [the next lesson](../02-more/02-more.ipynb#top) and [its checks][other].

[other]: ../../assignments/03-last/03-last.ipynb

<div id="wide" style="overflow-x:auto"><div style="width:600px">Thirty-two threads</div></div>
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        course = make_course(tmp_path_factory.mktemp("reading"), monkeypatch)
        course.lesson(NAME).write_text(course.lesson(NAME).read_text() + MORE)
        (course.root / "loopcraft.toml").write_text('[colab]\nurl = "https://example.edu/course.whl"\n')
        rows = "".join(f"| term{n} | Means much the same as term0. |\n" for n in range(20))
        (course.root / "docs/course/glossary.md").write_text(
            f"# Glossary\n\n| Term | Meaning |\n|-|-|\n{rows}", encoding="utf-16", newline="\r\n"
        )
        assert publish(course, course.root / "site", run=[]) == []
    assert not (course.state / "executed").exists()
    return course.root / "site"


@pytest.fixture(scope="module")
def browser(need):
    with phone.browser_of(need) as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": phone.WIDTH, "height": 800}, offline=True)


def search(tab, root, query):
    """For each result: where it leads, its text, and its marked words."""
    tab.goto(f"{root}/search.html?q={quote(query)}")
    tab.get_by_role("heading", name="Search results").wait_for()
    return tab.locator("ul.search li").evaluate_all(
        """items => items.map(item => [item.querySelector("a").getAttribute("href"), item.innerText,
           [...item.querySelectorAll("mark")].map(mark => mark.textContent)])"""
    )


def test_a_lesson_that_was_not_run_has_a_whole_page_that_says_so(site):
    html = (site / PAGE).read_text()
    assert html.index("without their outputs") < html.index("The tile has") < html.index("as a zip")
    assert "admonition caution" not in html and "cell_output" not in html and "It ran on" not in html
    assert html.count("<summary>Solution</summary>") == html.count("<summary>Hint 1 of 1</summary>") == 2
    assert (site / "index.html").read_text().count("To fill in every page") == 1


def test_only_the_starter_has_colabs_cell(site):
    assert "example.edu" not in (html := (site / PAGE).read_text()) and "Google Colab" in html
    assert b"example.edu" in base64.b64decode(re.search(r'ipynb\+json;base64,([^"]*)', html)[1])
    assert "01 · Sums" in (site / "index.html").read_text()


@pytest.mark.parametrize(
    ("query", "link", "marks"),
    [
        ("compute_at", f"{PAGE}#moving-blocks", ["compute_at"]),
        ("sch.split", f"{PAGE}#cutting-loops", ["sch.split"]),
        (" EMIT_TE ", f"{PAGE}#emit-te-does-the-chores", ["emit_te"]),
        ("inlining", f"{PAGE}#moving-blocks", ["reverse_compute_inline"] * 2),
        ("quantization", f"{PAGE}#cutting-loops", ["quantised"]),
        ("4096", f"{PAGE}#cutting-loops", ["4096"]),
        ("<img src=x onerror=alert(1)>", f"{PAGE}#cutting-loops", ["<img src=x onerror=alert(1)>"]),
        ("maxpool", f"{PAGE}#windows", ["Max-pooling"]),
        ("MAX_POOL", f"{PAGE}#windows", ["Max-pooling"]),
        ("3x3", f"{PAGE}#windows", ["3 × 3"]),
        ("kernel 3 by 3 maxpool", f"{PAGE}#windows", ["Max-pooling", "3 × 3", "kernel"]),
        ("1 × 1", f"{PAGE}#names", ["1x1"]),
        ("AvgPool", f"{PAGE}#names", ["avg_pool"]),
        ("batch norm", f"{PAGE}#names", ["BatchNorm"]),
        ("row_major", f"{PAGE}#names", ["row-major"]),
        ("term0", "docs/course/glossary.html#row-term0", ["term0"] * 2),
    ],
)
def test_the_first_result_is_the_section_with_the_words_marked(site, tab, query, link, marks):
    found, text, marked = search(tab, site.as_uri(), query)[0]
    assert (found, marked) == (link, marks) and len(text) < 300
    assert not tab.locator("#search-results img").count()


def test_a_word_is_not_found_inside_others_when_the_course_has_it(site, tab):
    assert [(link, marks) for link, _, marks in search(tab, site.as_uri(), "rope")] == [
        (f"{PAGE}#names", ["RoPE"])
    ]


@pytest.mark.whole_lessons
@pytest.mark.parametrize("query", ["compute_at okapi", "upload", "(.*[", "constructor", " ", "3x1", "40 96"])
def test_what_no_section_holds_is_not_found(site, tab, query):
    assert search(tab, site.as_uri(), query) == []
    assert tab.inner_text(".search-summary") == f"No section matches “{query.strip()}”."


@pytest.mark.parametrize(
    ("query", "secret"),
    [("running_total", "number"), ("additions", "Rounding"), ("7x7", "back"), ("birdcage", "back")],
)
def test_what_is_folded_is_found_but_not_quoted(site, tab, query, secret):
    [(_, text, marked)] = search(tab, site.as_uri(), query)
    assert "in a folded hint or solution" in text and secret not in text and not marked


@pytest.mark.whole_lessons
def test_over_http_a_result_leads_to_its_section(site, browser):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as tab:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert (
                "moves a producer"
                in search(tab, f"http://127.0.0.1:{server.server_port}/site", "compute_at")[0][1]
            )
            tab.locator("ul.search a").click()
            assert tab.inner_text(":target h2").startswith("Moving blocks")
        finally:
            server.shutdown()


def test_every_page_fits_a_phone(site, browser):
    pages = [site / "index.html", site / PAGE, site / "docs/course/glossary.html"]
    assert phone.faults(browser, [*pages, f"{site.as_uri()}/search.html?q=sch.split"]) == []


@pytest.mark.whole_lessons
def test_each_kind_of_fault_on_a_phone_is_seen(browser, tmp_path):
    (page := tmp_path / "bad.html").write_text(
        '<p style="width:500px;color:#aaa">pale</p><p style="width:40px;overflow-wrap:anywhere">vectorize</p>'
        '<pre style="width:40px;overflow:hidden">out of sight</pre>'
        '<pre style="width:40px;overflow:auto">in a box</pre>'
    )
    assert {fault.partition(": ")[2] for fault in phone.faults(browser, [page])} == {
        "the page scrolls sideways, to 508",
        "contrast 2.3 in p: pale",
        "broken word in p: vectorize",
        "cut off in pre: out of sight",
    }


@pytest.mark.whole_lessons
def test_axe_finds_nothing_serious(site, browser):
    pages = [site / PAGE, site / "docs/course/glossary.html", f"{site.as_uri()}/search.html?q=sch.split"]
    assert axe.faults(browser, pages) + axe.faults(browser, [site / PAGE], width=1400) == []


@pytest.mark.whole_lessons
def test_axe_sees_a_fault_of_either_theme(browser, tmp_path):
    (page := tmp_path / "bad.html").write_text(
        "<html lang=en><title>Bad</title><img src=data:,><p>dim</p>"
        "<style>@media (prefers-color-scheme: dark) { p { color: #333; background: #000 } }</style>"
    )
    found = [fault.partition(":")[0] for fault in axe.faults(browser, [page])]
    assert found == ["bad.html, light, image-alt", "bad.html, dark, color-contrast"]


def test_on_a_phone_the_tab_key_opens_the_menus_and_reaches_what_scrolls(site, tab):
    from playwright.sync_api import expect

    tab.goto((site / PAGE).as_uri())
    for _ in range(2):  # The first stop is the link that skips to the text.
        tab.keyboard.press("Tab")
    for link in (".sidebar-tree a", ".toc-tree li li a"):
        tab.locator(link).first.focus()
        expect(tab.locator(link).first).to_be_in_viewport()
    expect(tab.locator("#wide")).to_have_attribute("tabindex", "0")


def test_a_lesson_that_the_site_lacks_is_named_with_no_link(site):
    assert "See the next lesson and its checks." in (site / PAGE).read_text()


def test_a_picture_shows_that_it_scrolls_and_only_where_it_does(site, browser):
    from playwright.sync_api import expect

    with browser.new_page(viewport={"width": phone.WIDTH, "height": 800}) as tab:
        tab.goto((site / PAGE).as_uri())
        expect(picture := tab.locator("#wide")).to_have_class("scrolls more-right")
        assert "Scroll sideways" in picture.evaluate("box => getComputedStyle(box, '::before').content")
        expect(picture).not_to_have_css("mask-image", "none")
        picture.evaluate("box => box.scrollLeft = 600")
        expect(picture).to_have_class("scrolls more-left")
        tab.set_viewport_size({"width": 1280, "height": 800})
        expect(picture).to_have_class("")
