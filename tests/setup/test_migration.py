"""Code that was written for an earlier release."""

import re
import zipfile
from importlib import import_module

import pytest

from autograder import kit
from course_utils import authoring, lessons
from course_utils.migration import MODULES, NAMES, SHARED, migrated
from tests.solutions import run_cell


@pytest.mark.parametrize(("old", "new"), MODULES.items())
def test_every_spelling_of_an_old_import_gives_todays_module(old, new):
    module = import_module(f"course_utils.{new}")
    package, _, name = f"course_utils.{old}".rpartition(".")
    for source in (
        f"import course_utils.{old} as found",
        f"import course_utils.{old}\nfound = course_utils.{old}",
        f"from {package} import {name}\nfound = {name}",
        f"from {package} import (\n    {name} as found,  # mine (all of it)\n)",
        f"if True: from {package} import \\\n    {name} as found  # mine",
        f"import importlib; found = importlib.import_module('course_utils.{old}')",
    ):
        run_cell(now := migrated(source), names := {})
        assert names["found"] is module
        assert now.count("\n") == source.count("\n") and migrated(now) == now


@pytest.mark.parametrize(("old", "new"), SHARED.items())
def test_a_helper_that_left_its_lesson_is_the_shared_one_unless_the_lesson_has_its_own(old, new, tmp_path):
    package, _, name = old.rpartition(".")
    imports = migrated(f"from {package} import {name} as one\nimport {old} as other")
    lesson = next(one for one in lessons.stock() if f".{lessons.package_name(one)}." in old)
    (helpers := tmp_path / lesson / "helpers").mkdir(parents=True)
    (helpers / "__init__.py").touch()
    (helpers / f"{name}.py").write_text("EDITED = True")
    with lessons.using(helpers.parent):
        lessons.load(helpers.parent.name, helpers.parent, "helpers")
        run_cell(imports, stored := {})
    lessons.load(helpers.parent.name, lessons.stock()[helpers.parent.name], "helpers")
    run_cell(imports, today := {})
    assert stored["one"].EDITED and stored["other"].EDITED
    assert today["one"] is today["other"] is import_module(new)


def test_every_name_that_authoring_has_lost_is_still_imported():
    lost = [name.rpartition(".")[2] for name in NAMES]
    source = (
        "from course_utils.authoring import (\n" + "".join(f"    {name},\n" for name in lost) + "    case,\n)"
    )
    run_cell(now := migrated(source), names := {})
    assert names.keys() >= {*lost, "case"} and not set(lost) & set(authoring.__all__)
    assert now.count("\n") == source.count("\n") and migrated(now) == now


@pytest.mark.parametrize("owner", ["Case", "authoring.Case"])
def test_a_stored_case_of_layers_is_the_same_case(owner):
    source = f"""
import numpy as np
from course_utils import authoring
from course_utils.authoring import Case, layers, signed
x = signed(np.random.default_rng(0), 5)
found = {owner}.of("five", [x], [layers.relu()], size=5)"""
    run_cell(migrated(source), names := {})
    found = names["found"]
    assert (found.label, found.given, len(found.layers)) == ("five", {"size": 5}, 1)
    assert found.expected[0].dtype == "float32" and (found.expected[0] == names["x"].clip(0)).all()


def test_the_other_names_of_a_statement_stay():
    run_cell(migrated("from course_utils import backend, hint as tip, intrinsics; after = 1"), names := {})
    assert names["backend"].OPERATORS and names["tip"].__name__ == "hint" and names["after"] == 1
    assert names["intrinsics"].__name__ == "course_utils.intrinsics"


def test_every_import_of_the_first_release_is_found_in_its_own_checks(tmp_path):
    with zipfile.ZipFile(kit.folder() / kit.FIRST_CHECKS) as archive:
        archive.extractall(tmp_path)
    with zipfile.ZipFile(kit.folder() / kit.FIRST_BASE) as archive:
        texts = [archive.read(name).decode() for name in archive.namelist() if name.endswith("lesson.md")]
    found = re.findall(r"^from course_utils\b(?:.*\([^)]*\)|.*)", "\n".join(texts), re.MULTILINE)
    imports = set(map(migrated, found))
    assert "from course_utils.lessons.fast_model.helpers.tuning import search" in imports
    with lessons.using(*tmp_path.iterdir()):
        for folder in tmp_path.iterdir():
            lessons.load(folder.name, folder, "checks")
        run_cell("\n".join(imports), {})
    for name, folder in lessons.stock().items():  # Later tests expect the kit's own.
        if (tmp_path / name).exists():
            lessons.load(name, folder, "checks")


def test_an_authors_checks_may_have_an_old_import(tmp_path):
    source = "# coding: latin-1\nfrom course_utils.judge.targets import nest\nWORD = 'caf\xe9'"
    (tmp_path / "checks.py").write_bytes(source.encode("latin-1"))
    checks = lessons.load("90-stored", tmp_path, "checks")
    assert checks.nest.__module__ == "course_utils.structure.target_nests" and checks.WORD == "caf\xe9"


def test_todays_code_is_left_as_it_is():
    texts = [path.read_text(encoding="utf-8") for path in kit.folder().glob("solutions/*/lesson.md")]
    texts += ["from course_utils.exercises import find", "my.course_utils.backend, course_utils.backends"]
    assert [text for text in texts if migrated(text) != text] == []


def test_a_lesson_that_is_loaded_again_is_the_one_that_every_import_gives(tmp_path):
    for copy in ("first", "second", "first"):
        (folder := tmp_path / copy / "90-twice").mkdir(parents=True, exist_ok=True)
        (folder / "helpers.py").write_text(f"COPY = {copy!r}")
        with lessons.using(folder):
            lessons.load("90-twice", folder, "helpers")
            run_cell(
                "import course_utils.lessons.twice.helpers\nfound = course_utils.lessons.twice.helpers",
                names := {},
            )
        assert copy == names["found"].COPY
