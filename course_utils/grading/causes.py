"""Tells which lines of a notebook did not run as they would in a kernel, and which of them cost a mark."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from course_utils.grading.cell_roles import Code
from course_utils.grading.plan import Plan, Stop
from course_utils.grading.runner import NotebookRunner
from course_utils.grading.statements import defines, parse
from course_utils.report import Finding, Report

_MOST_CAUSES = 3
_MOST_LINES = 8


def with_causes(
    report: Report, stop: Stop, cells: Sequence[Code], plan: Plan, runner: NotebookRunner
) -> Report:
    """Adds the lines that did not run to a report: a sure cause before its findings, a possible one after."""
    sure, unsure = [], []
    is_blank, has_mark = report.status == "unanswered", report.status == "partial"
    for code in cells:
        error = parse(code.source).error
        if error and (code.answer == report.exercise or any(defines(code.source, n) for n in stop.names)):
            sure.append(Finding("syntax-error", f"{_cell(code)} has {error}, so none of it ran."))
    strings = frozenset().union(*(plan.steps[at].statement.strings for at in stop.sources))
    own = (at for at, step in enumerate(plan.steps) if step.code.answer == report.exercise)
    for at in sorted({*stop.steps, *(own if stop.answer in runner.undefined else ())}):
        statement = plan.steps[at].statement
        if not plan.steps[at].is_students or not (finding := _mishap(at, plan, runner)):
            continue
        is_undefined = bool(statement.binds & runner.undefined & plan.wanted_from(at))
        if runner.is_salvaged(at) and not is_undefined:
            continue
        if at in stop.sources:
            # An earlier definition, such as the starter's, may stand where the answer should.
            is_answer = stop.answer in statement.binds and (is_blank or not statement.conditional)
            is_sure = is_undefined or is_answer
        elif statement.registers:
            is_sure = bool(statement.strings & strings)
        else:
            may_define = statement.runs_file or statement.defines
            is_sure = stop.answer in runner.undefined or (
                may_define and bool(runner.undefined) and not is_blank
            )
        if is_sure:
            sure.append(finding)
        elif at in stop.sources and not is_blank:
            unsure.append(finding)
    if has_mark:
        return replace(report, findings=(*report.findings, *unsure[:_MOST_CAUSES]))
    findings = (*sure[:_MOST_CAUSES], *report.findings, *unsure[:_MOST_CAUSES])
    return replace(report, status="failed" if sure else report.status, findings=findings)


def _mishap(at: int, plan: Plan, runner: NotebookRunner) -> Finding | None:
    code, statement = plan.steps[at].code, plan.steps[at].statement
    subject = f"{_cell(code)}, line {statement.line},"
    if at in runner.cut:
        return replace(runner.cut[at].finding(subject), where=_line(code, statement.line))
    if runner.has_raised(at):
        error = runner.raised[at]
        if error.code.startswith("raised-"):
            return replace(error, code="cell-error", message=f"{subject} failed: {error.message}")
        return replace(error, message=f"{subject} failed. {error.message}")
    if statement.passed_over:
        line = statement.passed_over[0]
        message = f"{_cell(code)}, line {line}, does nothing in grading."
        return Finding("skipped-line", message, _line(code, line), "Write it as plain Python.")
    return None


def not_followed(cells: Sequence[Code], plan: Plan, runner: NotebookRunner) -> Iterator[str]:
    """Yields a sentence for each of the student's cells that did not run as in a kernel, and each reason."""
    for code in cells:
        if code.role == "student" and (error := parse(code.source).error):
            yield f"{_cell(code)} has {error}, and was left out."
    skipped: dict[tuple[Code, str], list[int]] = defaultdict(list)
    for at, step in enumerate(plan.steps):
        code, line = step.code, step.statement.line
        if at in runner.cut:
            rest = " Only the parts of it that the answers need were run." if runner.is_salvaged(at) else ""
            yield f"{_cell(code)} was cut off: its {_line(code, line)} {runner.cut[at].cause}.{rest}"
        elif at in runner.skipped:
            above = runner.skipped[at]
            why = (
                "time was running out: cells ran only their definitions and what the answers need"
                if above is None
                else f"line {plan.steps[above].statement.line} was cut off"
            )
            skipped[code, why].append(line)
        elif step.is_students:
            if passed_over := step.statement.passed_over:
                skipped[code, "it runs no shell command, and only some magics"] += passed_over
            if at in runner.raised and at in plan.essential:
                yield f"{_cell(code)} failed at its {_line(code, line)}: {runner.raised[at].message}"
    for (code, why), lines in skipped.items():
        named = ", ".join(_line(code, line) for line in lines[:_MOST_LINES])
        more = f" and {len(lines) - _MOST_LINES} more" if lines[_MOST_LINES:] else ""
        yield f"In cell {code.number}, grading skipped {named}{more}, as {why}."


def _cell(code: Code) -> str:
    if not code.number:
        return "A setup cell"
    opening = next((line for line in code.source.splitlines() if line.strip()), "")
    return f"Cell {code.number} ({_quoted(opening)})"


def _line(code: Code, number: int) -> str:
    text = "".join(code.source.split("\n")[number - 1 : number])
    return f"line {number} ({_quoted(text)})"


def _quoted(line: str) -> str:
    text = line.strip().replace("`", "")
    return f"`{text}`" if len(text) <= 48 else f"`{text[:45]}...`"
