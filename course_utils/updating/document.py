"""A notebook with all that was saved in it, such as outputs, for writing it again."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from course_utils.grading.reading import Cell, as_cell, as_table, read_json
from course_utils.grading.release import Release, as_node
from course_utils.migration import migrated
from course_utils.updating.manifest import digest

Entry = dict[str, Any]
Text = tuple[str, str]

_KERNEL = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}


@dataclass(frozen=True)
class Document:
    entries: list[Entry]
    metadata: dict[str, Any]

    @classmethod
    def read(cls, data: bytes) -> "Document":
        """Raises `Refused`, with words that are to follow the file's name."""
        notebook, entries, _ = read_json(data)
        return cls(list(map(whole, entries)), as_table(notebook.get("metadata")))

    @classmethod
    def of(cls, release: Release) -> "Document":
        return cls(list(map(whole, release.starter.cells)), {"kernelspec": _KERNEL})

    @cached_property
    def cells(self) -> list[Cell]:
        return list(map(as_cell, self.entries))

    def as_release(self, name: str) -> Release:
        return Release(name, as_node({"cells": self.entries}))

    def work(self, release: Release) -> set[Text]:
        """The cells that the student wrote or changed."""
        return {cell.text for cell in self.cells if cell.source.strip()} - release.by_text.keys()

    def with_todays_imports(self) -> "Document":
        entries = [
            entry | {"source": migrated(entry["source"])} if entry["cell_type"] == "code" else entry
            for entry in self.entries
        ]
        return Document(entries, self.metadata)

    def dumped(self) -> bytes:
        """The file as Jupyter would write it, with an id of its own for each cell."""
        entries: list[Entry] = []
        taken = set()
        for entry in self.entries:
            name = entry["id"]
            while not name or name in taken:
                name = digest(f"{name} {len(entries)}".encode())
            taken.add(name)
            entries.append(entry | {"id": name, "source": entry["source"].splitlines(keepends=True)})
        notebook = {"cells": entries, "metadata": self.metadata, "nbformat": 4, "nbformat_minor": 5}
        written = json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False)
        return f"{written}\n".encode(errors="backslashreplace")  # Half of a surrogate pair has no UTF-8.


def whole(entry: Entry) -> Entry:
    """Completes a saved cell with all that the notebook format asks of one."""
    cell = as_cell(entry)
    unrun: Entry = {"outputs": [], "execution_count": None} if cell.kind == "code" else {}
    known = {
        "cell_type": cell.kind,
        "id": cell.id,
        "source": cell.source,
        "metadata": as_table(entry.get("metadata")),
    }
    return unrun | {key: entry[key] for key in (*unrun, "attachments") if key in entry} | known
