"""Enters uploads among the facts. The same upload again adds nothing."""

from collections import defaultdict

from autograder.gradebook.facts import Facts, Work
from autograder.gradebook.plan import Assignment
from autograder.intake.collecting import Collected, Upload
from autograder.intake.identity import made_up_id
from autograder.people.roster import Roster
from autograder.terminal import some
from course_utils.grading.jobs import digest


def receive(facts: Facts, assignment: str, collected: Collected) -> list[str]:
    """Gives the id of each upload."""
    work, names = facts.of(assignment), defaultdict(set)
    work.strays, order = collected.strays, work.downloads + 1
    for upload in collected.uploads:
        names[upload.who.key(assignment)].add(upload.who.name)
    by_sender = defaultdict(list)
    for upload in collected.uploads:
        # A Moodle group may have a participant's number.
        plain, named = (upload.who.key(assignment, with_name) for with_name in (False, True))
        upload.sender = named if len(names[plain]) > 1 or named in facts.roster.made_up else plain
        upload.order, upload.lists = order, len(facts.roster.groups)
        by_sender[upload.sender].append(upload)
    _make_up_ids(facts.roster, {sender: uploads[0] for sender, uploads in by_sender.items()})
    ids = []
    for sender, uploads in sorted(by_sender.items()):
        newest = max((old.order for old in work.uploads.values() if old.sender == sender), default=0)
        keys = [enter(work, upload) for upload in uploads]
        # With nothing else to go by, the one collected last counts, even if it was collected before.
        own = work.uploads[keys[0]]
        if own.order < newest and not own.replaced:
            own.order = order
        ids += keys
    # Gradescope lists a group's members anew in each export, and one may have been taken out.
    members = {(u.who.team, u.sender) for u in collected.uploads if u.who.kind == "gradescope" and u.who.team}
    teams = {team for team, _ in members}
    for upload in work.uploads.values():
        if upload.who.team in teams and (upload.who.team, upload.sender) not in members:
            upload.deleted = True
    return ids


def passed_over(found: Assignment, fresh: list[str]) -> list[str]:
    """Names those whose work in this download is older than what they had handed in."""
    given = set(fresh)
    students = [
        student
        for student, own in found.rows.items()
        if own.counted.id not in given
        and own.attempts[-1].id not in given
        and given & {a.id for a in own.attempts}
    ]
    said = "A later attempt, or one of their own, counts in place of this download's"
    return [f"{said}: {some(students)}. `loopcraft attempt` lists them."] if students else []


def add(work: Work, upload: Upload) -> str:
    key = digest([upload.sender, upload.now, upload.stamp.text, upload.serial])[:12]
    work.uploads.setdefault(key, upload).deleted = False
    return key


def enter(work: Work, new: Upload) -> str:
    """Gives its id, which is an earlier one's if it has come before."""
    for key, old in ((key, old) for key, old in work.uploads.items() if old.sender == new.sender):
        # An older record kept no text of a time, and nothing of the files that the instructor had mended.
        times = (old.stamp.text == new.stamp.text, old.stamp.time and old.stamp.time == new.stamp.time)
        is_dated = bool(new.stamp.text and not old.stamp.text and new.who.prefix)
        is_then = any(times) or (is_dated and old.who.prefix == new.who.prefix)
        if is_then and old.serial == new.serial and old.files in (new.files, ""):
            # A name may have changed, a mark of lateness gone, or the computer's zone been put right.
            who = old.who if new.who.anonymous and not old.who.anonymous else new.who
            old.who, old.stamp, old.deleted = who, new.stamp if new.stamp.text else old.stamp, False
            if not old.now:  # Its folder was gone before the record kept any files.
                old.files = new.files
            return key
    return add(work, new)


def _make_up_ids(roster: Roster, senders: dict[str, Upload]) -> None:
    """No two differ by case alone."""
    taken = {student.casefold() for student in (*roster.made_up.values(), *roster.people)}
    for sender in sorted(senders.keys() - roster.made_up.keys()):
        who = senders[sender].who
        is_login = sender == f"login/{who.name}" and who.name in roster.people
        roster.made_up[sender] = who.name if is_login else made_up_id(who, sender, taken)
        taken.add(roster.made_up[sender].casefold())
