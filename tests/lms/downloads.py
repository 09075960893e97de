"""Makes downloads, and reads back what was collected."""

import io
import zipfile

LAB = "01-lab"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def as_zip(tmp_path, files):
    path = tmp_path / "download.zip"
    path.write_bytes(files if isinstance(files, bytes) else zipped(files))
    return path


def as_folder(tmp_path, files):
    for name, content in files.items():
        path = tmp_path / "download" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "download"


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode("latin-1") for path in files}


def collected(course):
    return {home.parent.name: tree(home) for home in course.root.glob(f"submitted/*/{LAB}")}
