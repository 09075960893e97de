"""One of the kit's lessons as a student gets it. In a clone, assignments/NAME/ holds only the notebook."""

from autograder import kit
from autograder.build import checks, guard
from autograder.build.stamp import read_notebook
from autograder.course import Course


def hand_out(name, folder):
    course = Course(kit.folder())
    checks.lay_out(guard.lesson_files(course, name, read_notebook(course.solution(name))), folder)
    return folder
