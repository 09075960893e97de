"""An instructor who hands out answers to markers, and takes their files back."""

import csv
import io

from tests.term.office import A, Office

RUBRIC = """
Rubric:

- (1) Says what they `saw` in the week that has gone by.
- (1.5) Says what they would
  do otherwise.
- (0.5) Gives a reason.
"""
SECOND = """
+++

What comes next?

+++ {"question": "next02", "points": 2}

### BEGIN SOLUTION
Another week.
### END SOLUTION
"""
HEADER = "student,assignment,question,mark,comment,marker\n"


class Desk(Office):
    def hand_in(self, **answers):
        works = {student: self.work(A, why=text) for student, text in answers.items()}
        return self.run("grade", A, self.folders(works))

    def rows(self, name="m1", week=A):
        with (self.root / "marking" / f"{week}-{name}.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def filled(self, marks, name="m1", week=A):
        """Gives a copy of a marker's CSV. `marks` has the cells to fill in, by the answer's text."""
        rows = [row | marks.get(row["answer"], {}) for row in self.rows(name, week)]
        writer = csv.DictWriter(text := io.StringIO(), rows[0])
        writer.writeheader()
        writer.writerows(rows)
        return self.file(text.getvalue())

    def enter(self, *rows, options=(), code=0):
        return self.run("enter", self.file(HEADER + "\n".join(rows)), *options, code=code)

    def scores(self, week=A):
        self.run("export", week)
        return self.grades()
