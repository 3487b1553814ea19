"""Tables of paths and labels, as people save them."""

import openpyxl
import pytest

import nas_jax
from nas_jax import InputError
from tests.pictures import load, write_set

CLASSES = "-1", "007", "7", "NA", "é, ü"


@pytest.fixture
def rows(tmp_path):
    return write_set(tmp_path / "photos", "{label}/i{serial:02}.png", CLASSES, count=4)


def table(tmp_path, text, name="labels.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("path,label\n", '"photos/{path}","{label}"\n'),
        ("\ufeffPath;Label\r\n", "photos/{path};{label}\r\n"),
        ("sep=;\nfile name;Class;;\n", "photos/{path};{label};;\n;;;\n\n"),
        ("My photos, 2026\n\nid\tlabel\tfilename\n", "{stem}\t {label} \t{name}\n"),
        ("Bildliste;\nDatei;Art\n", "photos\\{windows};{label}\n"),
        ("", '"./photos/{path}","{label}"\r'),
        ("image, label, notes\n", '"C:\\Users\\me\\photos\\{windows}", "{label}",\n'),
        ("id,breed\n", '{stem},"{label}"\n'),
        (",img_path,label\n", '0,"{root}/photos/{path}","{label}"\n'),
    ],
)
def test_a_table_gives_what_its_folder_does(tmp_path, rows, head, line):
    lines = (
        line.format(
            path=path,
            windows=path.replace("/", "\\").upper(),
            name=path[-7:],
            stem=path[-7:-4],
            label=label.replace(" ", "\N{NO-BREAK SPACE}") if path[-5] in "02468" else label,
            root=tmp_path,
        )
        for path, label in reversed(rows)
    )
    data = load(table(tmp_path, head + "".join(lines)))
    assert set(data.class_names) == set(CLASSES)
    assert data.digest() == load(tmp_path / "photos").digest()


def test_excel_shows_labels_as_the_sheet_does(tmp_path, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes about this file"])
    sheet = book.create_sheet()
    for line in ["Photos"], [], ["File", "Label"]:
        sheet.append(line)
    for path, label in rows:
        sheet.append([f"photos/{path}", int(label) if label[-1].isdigit() else label])
        sheet.cell(sheet.max_row, 2).number_format = "000" if label == "007" else "General"
    book.save(tmp_path / "labels.xlsx")
    assert load(tmp_path / "labels.xlsx").digest() == load(tmp_path / "photos").digest()
    book.copy_worksheet(sheet)
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="keep one"):
        load(tmp_path / "labels.xlsx")


def test_faulty_rows_are_listed_by_number(tmp_path):
    rows = write_set(tmp_path)
    lines = ["path,label", "", "cat/none.png,cat", "cat/00.png,", "cat/01.png,dog", "02.png,cat"]
    lines += ["bird/03.png,cat", *map(",".join, rows), "dog/00.png,dog"]
    found = nas_jax.inspect(table(tmp_path, "\n".join(lines)))
    assert found.images == 19
    assert {note.kind: note.items for note in found.problems} == {
        "missing_file": (
            "row 3: 'cat/none.png' does not exist",
            "row 6: '02.png' could be any of 'cat/02.png', 'dog/02.png'",
            "row 7: 'bird/03.png' does not exist",
        ),
        "blank_label": ("row 4: 'cat/00.png' has no label",),
        "conflicting_rows": ("cat/01.png: 'dog' in row 5, 'cat' in row 9",),
    }


def test_splits_come_from_a_column_or_from_the_paths(tmp_path):
    rows = write_set(tmp_path, "train/train/{serial}.png")
    rows += write_set(tmp_path, "test/train/{serial}.png", seed=1)
    by_path = table(tmp_path, "\n".join(map(",".join, rows)))
    assert nas_jax.inspect(by_path).splits["test"] == 20
    splits = ["Training", "training", "valid", "TEST"] * 10
    lines = (f"{path},{split},{label}" for (path, label), split in zip(rows, splits, strict=True))
    found = nas_jax.inspect(table(tmp_path, "\n".join(["path,set,kind", *lines])))
    assert found.splits == {"train": 20, "validation": 10, "test": 10}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no rows"),
        (b"path,label\n", "no rows"),
        (b"a,b\n1,2\n", "column named path"),
        (b"path,colour,size\na.png,red,2\n", "column of labels"),
        (b"path,class,category\na.png,1,x\n", "'class', 'category' differ"),
        (b"path,label\na.png,red,dark\n", "row 2 .* more cells"),
        (b'path,label\na.png,"red\nb.png,blue\n', "quotation marks"),
        (b"path,label,split\na.png,x,maybe\n", "row 2: the split 'maybe'"),
        (b"path,x,y,diagnosis\na.png,1,2,ill\n", "column of labels"),
        (b"path,label,set\na.png,x,train\nb.png,x,test\nc.png,x,\n", "row 4: the split ''"),
        (b"path,label\na.png,caf\xe9\n", "not UTF-8"),
        ("path,label\na.png,x\n".encode("utf-16"), "not UTF-8"),
        (b"path,label\na.png,x\n", "row 2: 'a.png' does not exist"),
    ],
)
def test_an_unclear_table_names_its_fault(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "labels.csv")


def test_a_chosen_column_of_labels_serves_every_verb(tmp_path, rows):
    lines = (
        f'"photos/{path}",{at // 2},"{label}",{at % 2}\n' for at, (path, label) in enumerate(rows)
    )
    text = "".join(lines)
    sheet = table(tmp_path, f"Image file,Patient ID,Final diagnosis,Class\n{text}")
    assert nas_jax.inspect(sheet).classes == ("0", "1")
    assert set(nas_jax.inspect(sheet, label="final_diagnosis").classes) == set(CLASSES)
    run = nas_jax.train(sheet, workdir=tmp_path / "run", label="Final diagnosis", arch="linear")
    assert set(run.classes) == set(CLASSES)
    assert "--label=&#39;Final diagnosis&#39;" in (tmp_path / "run" / "report.html").read_text()

    two = table(tmp_path, f"Image file,Patient ID,Category,Class\n{text}", "two.csv")
    assert len(nas_jax.predict(tmp_path / "run", two).labels) == len(rows)
    other = table(tmp_path, f"Image file,Patient ID,Finding,Reader\n{text}", "other.csv")
    for given, label in (sheet, None), (other, "Finding"), (tmp_path / "photos", None):
        assert nas_jax.evaluate(tmp_path / "run", given, label=label).accuracy == run.test_accuracy
    for given, options, cause in (
        (other, {}, "choose the column of labels with --label; the table has 'Image file'"),
        (other, {"label": "Diagnosis"}, "columns are .*'Finding'"),
        (two, {}, "'Class' differ; choose one with --label"),
        (sheet, {"group": "patient"}, "the table has .*'Patient ID'"),
        (tmp_path / "photos", {"label": "Finding"}, "not a table"),
        ("digits", {"label": "Finding"}, "not a table"),
    ):
        with pytest.raises(InputError, match=cause):
            nas_jax.train(given, workdir=tmp_path / "none", arch="linear", **options)
