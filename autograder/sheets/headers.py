"""What the platforms call their columns. They write most of it in the teacher's language."""

import re

from autograder.people.person import plain
from autograder.sheets.table import SheetRow

MOST_TITLE_ROWS = 30


def names(text: str) -> list[str]:
    return [plain(name) for name in text.split(",")]


# For Moodle in other languages, the sheet's shape gives the columns.
IDENTIFIER = names(
    "Identifier, ID, Identifiant, Identificador, Identificativo, Identificatie, Identyfikator, Tunniste, "
    "Идентификатор, 识别码, 标识符, 識別碼, 식별자"
)
GRADE = names(
    "Grade, Bewertung, Note, Calificación, Nota, Valutazione, Voto, Cijfer, Ocena, Betyg, Karakter, "
    "Arvosana, Qualificació, Známka, Оценка, 評点, 成绩, 成績, 성적"
)
MAXIMUM = names(
    "Maximum grade, Bestwertung, Note maximale, Calificación máxima, Nota máxima, Voto massimo, "
    "Maximumcijfer, Максимальная оценка, 最大評点, 最高成绩"
)
GROUP = names("Group, Gruppe, Groupe, Grupo, Gruppo, Groep, Grupa, Grupp, Ryhmä, Группа, グループ, 小组")
STATUS = names("Status, Estado, Estatus, Statut, Stato, Tila, Статус, ステータス, 状態, 状态")
TIME = names("Date, Time, Timestamp, Submitted, Submitted at, Submission time, When")
EXCUSED = names("EX, Excused, Exempt")
NO = names("No, Nein, Non, Não, Nee, Nie, Nej, Nei, Ne, Ei, Нет, いいえ, 否, 아니오")
#: The titles for each fact about a student, the surest first.
ABOUT = {
    "login": names(
        "SIS Login ID, Username, Login, Login ID, NetID, Gebruikersnaam, Benutzername, Anmeldename, "
        "Nombre de usuario, Nom d'utilisateur, Nome utente, Nome de usuário"
    ),
    "sis": names("SIS User ID, OrgDefinedId, SID, ID number, Student number, ID-Nummer, Matrikelnummer"),
    "canvas": names("canvas_user_id, lms_user_id, Canvas ID"),
    "email": names("Email, Email address, Mail, E-Mail-Adresse, Dirección de correo, Adresse de courriel"),
    "name": names("Full name, Name, Student name, Vollständiger Name, Nombre completo, Nom complet"),
    "first": names("First name, Given name, Vorname, Voornaam, Prénom"),
    "last": names("Last name, Surname, Family name, Nachname, Achternaam"),
    "group": [*names("Group name, Team, Pair"), *GROUP],
}

PARTICIPANT = re.compile(r"[^\W\d]\D{0,40}?([0-9]+)|\?+ ?([0-9]+)")
CANVAS_COLUMN = re.compile(r"(.*?)\s*\(\d+\)", re.DOTALL)
CANVAS_TOTAL = re.compile(r"(current|final) (score|points|grade)|override (score|grade|status)", re.I)
BLACKBOARD_COLUMN = re.compile(
    r"(?P<title>.*?)\s*\[[^:\]]*:(?P<before>\D*)(?P<points>[\d.,]+)(?P<display>[^\]]*)\]\s*\|\d+", re.DOTALL
)
BRIGHTSPACE_COLUMN = re.compile(r"(?P<title>.+?) Points Grade\s*(?:<(?P<about>.*)>)?", re.DOTALL)


def where(header: SheetRow, titles: list[str] | set[str]) -> list[int]:
    return [column for column, text in enumerate(header.texts) if plain(text) in titles]


def first(header: SheetRow, titles: list[str] | set[str], default: int | None = None) -> int | None:
    return next(iter(where(header, titles)), default)


def title_in(text: str) -> str:
    """Gives a grade column's title without what the platform adds to it."""
    matches = (pattern.fullmatch(text) for pattern in (BLACKBOARD_COLUMN, BRIGHTSPACE_COLUMN, CANVAS_COLUMN))
    return next((match[1] for match in matches if match), text)


def is_worksheet(header: SheetRow) -> bool:
    """Says whether the header is Moodle's. Its rows start with a word and a number, but so may logins."""
    starts_with_login = plain(header[0]) in ("id", "student", "studentid", *ABOUT["login"])
    is_long = len(header.cells) >= 7 and not starts_with_login
    return is_long or bool(where(header, MAXIMUM)) or plain(header[0]) in set(IDENTIFIER) - {"id"}


def blackboard_login(header: SheetRow) -> int | None:
    """Finds the username's column. In any language, the two names come first and the username third."""
    graded = [column for column, text in enumerate(header.texts) if BLACKBOARD_COLUMN.fullmatch(text)]
    if not graded:
        return None
    return first(header, ABOUT["login"], 2 if graded[0] > 2 else None)
