"""Writes a report as the text that is pinned, without the parts that differ between runs or machines."""

import re
from dataclasses import replace

from course_utils.report import ErrorPicture, Report

#: Each kind of text that may differ, as a pattern and what stands in its place.
UNSTEADY = {
    "a timing": (r"(?<=one run took )[\d.,]+ \w+|[\d.e+]+(?= GFLOP/s)", "<timing>"),
    "this CPU's vector unit": (r"note: On this machine your accumulators need .*", ""),
    # Among so many elements, the last digit puts a few on either side of the tolerance.
    "the wrong elements of a large array": (
        r"(?<=rong in )[\d,]+( of \d{2,3}(,\d{3})+ elements).*",
        r"<many>\1",
    ),
    "measured memory": (r"(?<=allocated about )[\d,]+", "<some>"),
    "an address in memory": (r"\b0x[0-9a-f]{8,}\b", "<address>"),
}
#: The codes of mistakes that read memory which nothing wrote, so that the answer's numbers vary.
STRAY_READS = {"no-init", "column-past", "heads-not-grouped"}


def report_lines(report: Report) -> list[str]:
    if any(finding.code == "out-of-bounds" for finding in report.findings):
        report = _without_wrong_values(report)
    lines = [f"{report.status}, {report.score:g} of {report.points:g}"]
    reads_stray = any(finding.code in STRAY_READS for finding in report.findings)
    for finding in report.findings:
        message = "<stray values>" if reads_stray and finding.code == "wrong-values" else finding.message
        lines += [f"finding [{finding.code}] {message}"]
        lines += [f"  where: {finding.where}"] if finding.where else []
        lines += [f"  advice: {finding.advice}"] if finding.advice else []
    for entry in report.properties:
        verdict = "met" if entry.ok else "missed"
        lines += [f"{verdict} [{entry.name}, weight {entry.weight:g}] {entry.found}; wanted {entry.wanted}"]
        lines += [f"  advice: {entry.advice}"] if entry.advice and not entry.ok else []
    lines += [f"note: {note}" for note in report.notes]
    lines += [f"picture: {type(picture).__name__}" for picture in report.pictures]
    lines += [f"fault: {fault}" for fault in report.faults]
    return [kept for line in "\n".join(lines).splitlines() if (kept := scrubbed(line).rstrip())]


def _without_wrong_values(report: Report) -> Report:
    """After a read out of bounds, even whether the numbers are wrong may vary: 0 * x is 0 unless x is NaN."""
    return replace(
        report,
        findings=tuple(finding for finding in report.findings if finding.code != "wrong-values"),
        pictures=tuple(picture for picture in report.pictures if not isinstance(picture, ErrorPicture)),
    )


def scrubbed(line: str) -> str:
    for pattern, replacement in UNSTEADY.values():
        line = re.sub(pattern, replacement, line)
    return line
