import gzip

import numpy as np
import pandas as pd
import pytest

from sparse_ad.io import TableOptions, read_labels, read_view, write_embedding

VALUES = np.random.default_rng(0).normal(size=(12, 3)).round(4)
IDS = ["NA", "007", *(f"cell {number}" for number in range(10))]
TABLE = pd.DataFrame(VALUES, IDS, ["a", "b", "c"]).rename_axis("cell")
CLEAN = TABLE.to_csv()
BARE = TABLE.to_csv(header=False, index=False)
NUMBERS = [str(number) for number in range(12)]


@pytest.fixture
def read(tmp_path):
    def read(text, inner="", reader=read_view, **options):
        (tmp_path / "t.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
        return reader(f"{tmp_path}/t.CSV{inner}", TableOptions(**options))

    return read


def with_first_column(name, values):
    return TABLE.set_axis(pd.Index(values, name=name)).to_csv()


FORMS = {
    "clean": (CLEAN, IDS),
    "tabs": (TABLE.to_csv(sep="\t"), IDS),
    "European": (TABLE.to_csv(sep=";", decimal=","), IDS),
    "quoted decimal commas": (TABLE.to_csv(decimal=","), IDS),
    "Windows": ("\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n"), IDS),
    "title": ("Run 3, exported today\n\n" + CLEAN, IDS),
    "padded title": ("Run 3,,,\n,,,\n" + CLEAN, IDS),
    "empty rows": (CLEAN.replace("cell 3", "\n,,,\ncell 3") + ",,,\n\n", IDS),
    "closing separator": (CLEAN.replace("\n", ",\n"), IDS),
    "spaces": (CLEAN.replace(",", " , "), IDS),
    "R": (CLEAN.removeprefix("cell,"), IDS),
    "ids but no header": (TABLE.to_csv(header=False), IDS),
    "bare": (BARE, None),
    "bare with a comment": ("# from the lab\n" + BARE, None),
    "savetxt": ("# a b c\n" + BARE.replace(",", " "), None),
    "header but no ids": (TABLE.to_csv(index=False), None),
    "pandas defaults": (pd.DataFrame(VALUES).to_csv(), NUMBERS),
    "numbered columns": (pd.DataFrame(VALUES).to_csv(index=False), None),
    "row numbers but no header": (pd.DataFrame(VALUES).to_csv(header=False), NUMBERS),
    "numeric ids": (with_first_column("PatientID", [f"0{n}7" for n in NUMBERS]), [f"0{n}7" for n in NUMBERS]),
    "ids as floats": (with_first_column("id", np.arange(12.0)), NUMBERS),
    "time": (with_first_column("Time (s)", np.arange(12) + 0.5), [f"{n}.5" for n in NUMBERS]),
    "names last": (TABLE.reset_index()[["a", "b", "c", "cell"]].to_csv(index=False), IDS),
    "frame numbers last": (TABLE.assign(Frame=range(12)).to_csv(index=False), NUMBERS),
    "ids last, beside row numbers": (TABLE.assign(sample_id=IDS).reset_index(drop=True).to_csv(), IDS),
}


@pytest.mark.parametrize(("text", "ids"), FORMS.values(), ids=FORMS)
def test_tables_as_people_save_them(read, text, ids):
    view = read(text)
    np.testing.assert_allclose(view.data, VALUES)
    assert (None if view.ids is None else list(view.ids)) == ids


def test_gzip_and_parquet(tmp_path):
    (tmp_path / "t.tsv.gz").write_bytes(gzip.compress(TABLE.to_csv(sep="\t").encode()))
    TABLE.to_parquet(tmp_path / "index.parquet")
    TABLE.reset_index().convert_dtypes().to_parquet(tmp_path / "column.parquet")
    for path in tmp_path.iterdir():
        view = read_view(path)
        np.testing.assert_allclose(view.data, VALUES)
        assert (list(view.ids), view.id_name, view.columns) == (IDS, "cell", ["a", "b", "c"])


def test_counts_and_flags_are_features(read):
    counts = np.random.default_rng(0).integers(0, 2, (40, 6))
    np.testing.assert_array_equal(read(pd.DataFrame(counts).to_csv(header=False, index=False)).data, counts)
    np.testing.assert_array_equal(read(pd.DataFrame(counts > 0).add_prefix("ID").to_csv(index=False)).data, counts)


@pytest.mark.parametrize(
    ("text", "message", "remedy", "shape"),
    [
        (with_first_column("code", np.arange(12) ** 2), "ids or a feature", {"id_column": "none"}, (12, 4)),
        (with_first_column("code", np.arange(12) ** 2), "ids or a feature", {"id_column": "CODE"}, (12, 3)),
        ("4,5,6,7,8,9,10,12\n" + "3,1,4,1,5,9,2,6\n" * 3, "header or a sample", {"header": True}, (3, 8)),
        ("a;b\n1,234;2,500\n3,100;7\n", "fraction or thousands", {"decimal": ","}, (2, 2)),
        (TABLE.assign(kind="x").to_csv(), "line 2, column 'kind' holds 'x'", {"drop_columns": ("Kind",)}, (12, 3)),
        (CLEAN + "last,,,\n", "line 14, column 'a' has no value", {"allow_missing": True}, (13, 3)),
    ],
)
def test_what_is_ambiguous_is_asked_about(read, text, message, remedy, shape):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **remedy).data.shape == shape


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("1.5,2..5x,3\n" + BARE, "line 1 could be a header"),
        ("1.5\n" + BARE, "line 1, column 2 has no value"),
        (CLEAN + "last,1,2\n", "line 14, column 'c' has no value"),
        (CLEAN + "last,1,2,3,4\n", "fields"),
        (CLEAN.replace("\nNA,", "\nNA,9,"), "header or names|fields"),
        (CLEAN + "last,1,inf,3\n", "line 14, column 'b' holds 'inf'"),
        (CLEAN + "Total,1,2,3\n", "'Total' row"),
        (CLEAN.encode("utf-16"), "as UTF-8"),
    ],
)
def test_bad_tables_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"t\.CSV.*({message})"):
        read(text)


def test_columns_are_picked_by_name_or_number(read):
    text = TABLE.assign(subject=list("xyz") * 4).to_csv()
    view = read(text, ":C,2")
    np.testing.assert_allclose(view.data, VALUES[:, [2, 0]])
    labels = read(text, ":subject", read_labels)
    assert (labels.data.ravel().tolist(), list(labels.ids)) == (list("xyz") * 4, IDS)


@pytest.mark.parametrize("text", ["subject\nann\nann\nbob\n", "ann\nann\nbob\n", "subject\n1\n1\n2\n", "1\n1\n2\n"])
def test_a_single_column_of_labels(read, text):
    labels = read(text, reader=read_labels).data.ravel()
    assert len(labels) == 3
    assert labels[0] == labels[1] != labels[2]


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.parquet"])
def test_ids_come_back_as_they_were_and_are_no_formulas(tmp_path, name):
    ids = ["=1+1", "'=x", "@a", "-5", 'say "hi", twice', "007", "NA", "None", "é\nnext"]
    write_embedding(tmp_path / name, VALUES[: len(ids)], np.array(ids))
    assert list(read_view(tmp_path / name).ids) == ids
    if name == "out.csv":
        assert (tmp_path / name).read_text().splitlines()[1].startswith("'=1+1,")
