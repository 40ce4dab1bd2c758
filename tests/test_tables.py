import gzip

import numpy as np
import pandas as pd
import pytest

from sparse_ad.errors import DataWarning
from sparse_ad.io import TableOptions, align_views, read_labels, read_view, write_embedding
from sparse_ad.io.tables import text as text_tables
from sparse_ad.runtime import Runtime

pytestmark = pytest.mark.filterwarnings("error::sparse_ad.errors.DataWarning")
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
    "names last, beside row numbers": (TABLE.assign(who=IDS).reset_index(drop=True).to_csv(), IDS),
    "shuffled labels last": (TABLE.assign(cell_label=range(11, -1, -1)).to_csv(index=False), NUMBERS[::-1]),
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
        ('a,b,id\n1,2,x\n3,4,"y\n5,6,z\n', "line 3 has a quote that is never closed"),
        (CLEAN.replace("c\n", "c\n,mm,mm,s\n", 1), "line 2 looks like a second row of headings"),
        (BARE + "NA,NA,NA\n", "line 13, column 1 has no value"),
    ],
)
def test_bad_tables_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"t\.CSV.*({message})"):
        read(text)


def test_columns_are_picked_by_name_or_number(read):
    text = TABLE.assign(subject=list("xyz") * 4).to_csv()
    view = read(text, ":C,2")
    np.testing.assert_allclose(view.data, VALUES[:, [2, 0]])
    with pytest.raises(ValueError, match="named twice"):
        read(text, ":a,2")
    labels = read(text, ":subject", read_labels)
    assert (labels.data.ravel().tolist(), list(labels.ids)) == (list("xyz") * 4, IDS)


@pytest.mark.parametrize(
    "text",
    [
        "kind\nT cell\nT cell\nB cell\n",
        "subject\nann\nann\nbob\n",
        "ann\nann\nbob\n",
        "subject\n1\n1\n2\n",
        "1\n1\n2\n",
    ],
)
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


def test_one_column_holds_the_ids_and_those_named_like_genes_are_features(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(3, (40, 5)), columns=["CD4", "IDS", "cell_area", "T", "CD8"])
    table["cell_area"], table["T"] = rng.permutation(900)[:40], rng.permutation(900)[:40]
    view = read(table.set_axis(pd.Index([f"c{n}" for n in range(40)], name="barcode")).to_csv())
    np.testing.assert_array_equal(view.data, table)
    assert (view.id_name, view.columns, view.left_out) == ("barcode", list(table), ())


@pytest.mark.parametrize("name", ["Time", "patient_id"])
def test_a_second_column_that_counts_the_rows_is_named(read, name):
    text = TABLE.assign(**{name: np.arange(12) // 2}).to_csv()
    with pytest.warns(DataWarning, match=f"ids are in 'cell'. Left out.*'{name}'"):
        view = read(text)
    assert (view.columns, view.left_out) == (["a", "b", "c"], (name,))
    assert read(text, drop_columns=(name,)).left_out == (name,)
    assert read(text, f":a,{name}").columns == ["a", name]
    if name == "Time":
        assert read(text, id_column="cell").columns == ["a", "b", "c", name]


@pytest.mark.parametrize(
    ("values", "is_clock"),
    [
        (np.arange(9000) // 3 / 100, True),
        (np.arange(9000) // 4000, True),  # the first rows show no tick at all
        (np.arange(9000) % 1000, True),  # it restarts with each trial
        (np.r_[np.arange(4000), np.random.default_rng(0).normal(size=5000)], False),  # only the first rows rise
        (np.zeros(9000), False),
    ],
)
def test_a_column_headed_time_is_judged_whole(read, values, is_clock):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(9000, 2)), columns=["x", "y"])
    table.insert(1, "Time", values)
    view = read(table.to_csv(index=False))
    np.testing.assert_array_equal(view.data, table.drop(columns=["Time"] * is_clock))
    assert (view.ids is not None) == is_clock


def test_dates_in_parquet_align_with_those_in_csv(tmp_path):
    table = TABLE.assign(when=pd.date_range("2024-04-07", periods=12, freq="250ms"))
    table.to_parquet(tmp_path / "a.parquet", index=False)
    table[::-1].to_csv(tmp_path / "b.csv", index=False)
    first, second = align_views([read_view(tmp_path / name) for name in ("a.parquet", "b.csv")])
    np.testing.assert_array_equal(first.data, VALUES)
    np.testing.assert_array_equal(second.data, VALUES)


@pytest.mark.parametrize("choice", ["4", "code", "CODE"])
def test_chosen_ids_keep_their_zeros(read, choice):
    codes = [f"{7 * n:05}" for n in range(12)]
    assert list(read(TABLE.assign(Code=codes).to_csv(index=False), id_column=choice).ids) == codes


@pytest.mark.parametrize(("inner", "dropped"), [(":num,x", ()), ("", ("num",))])
def test_chosen_ids_stay_ids_though_they_are_named_or_dropped(tmp_path, inner, dropped):
    (path := tmp_path / "a.csv").write_text("x,num\n0.5,9\n0.25,3\n")
    view = read_view(f"{path}{inner}", TableOptions(id_column="num", drop_columns=dropped))
    assert view.ids.tolist() == ["9", "3"] and view.columns == ["x"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_with_its_remedy(tmp_path, encoding):
    (path := tmp_path / "a.csv").write_text("µV,x\n1,2\n", encoding)
    with pytest.raises(ValueError, match=r"a\.csv.*UTF-8: save it"):
        read_view(path)


def test_the_header_of_deeplabcut(read):
    levels = [["model"], ["nose", "tail"], ["x", "y", "likelihood"]]
    columns = pd.MultiIndex.from_product(levels, names=["scorer", "bodyparts", "coords"])
    view = read(pd.DataFrame(np.c_[VALUES, VALUES], columns=columns).to_csv())
    np.testing.assert_array_equal(view.data, np.c_[VALUES, VALUES])
    assert (view.columns[:4], list(view.ids)) == (["nose_x", "nose_y", "nose_likelihood", "tail_x"], NUMBERS)


@pytest.mark.parametrize(("corner", "cell"), [("gene", "c{}"), ("", "AAACCTGAGCGT-{}")])
def test_genes_as_rows(read, corner, cell):
    cells = [cell.format(n) for n in range(12)]
    text = TABLE.set_axis(cells).T.rename_axis(corner).to_csv()
    with pytest.raises(ValueError, match=r"look like genes.*transpose=True"):
        read(text)
    view = read(text, transpose=True)
    np.testing.assert_array_equal(view.data, VALUES)
    assert (list(view.ids), view.columns) == (cells, ["a", "b", "c"])
    assert len(read(text, transpose=False)) == 3


def test_tables_that_share_their_columns_but_no_ids(read):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 30)), list("wxyz")).add_prefix("s")
    with pytest.raises(ValueError, match="transpose=True"):
        align_views([read(table[:2].to_csv()), read(table[2:].to_csv())])


def test_names_after_the_colon_may_be_longer_than_a_files(read):
    table = pd.DataFrame(np.tile(VALUES, 10)).add_prefix("a_long_heading_")
    assert read(table.to_csv(), ":" + ",".join(table)).columns == list(table)


def test_lines_longer_than_the_csv_modules_longest_cell(read):
    values = np.random.default_rng(0).normal(size=(3, 8000))
    np.testing.assert_array_equal(read(pd.DataFrame(values).add_prefix("g").to_csv(index=False)).data, values)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("seed", range(4))
def test_the_result_does_not_depend_on_where_blocks_end(read, monkeypatch, seed, ending):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(text_tables, "_MOST_BLOCK_BYTES", int(rng.integers(100, 400)))
    ids = [rng.choice(["s", 'a "b"', "c,d", f"two{ending}lines"]) + str(n) for n in range(200)]
    table = pd.DataFrame(rng.normal(size=(200, 2)), ids, ["x", "y"]).assign(flag=rng.random(200) < 0.5)
    rows = [table[n : n + 1].to_csv(header=False, lineterminator=ending) for n in range(200)]
    rows = [
        row.replace("-", "−", n % 50 == 0) + rng.choice(["", "", ending, f",,,{ending}"]) for n, row in enumerate(rows)
    ]
    text = f"id,x,y,flag{ending}{''.join(rows)}"
    view = read(text, runtime=Runtime(n_jobs=1 + seed % 2))
    np.testing.assert_array_equal(view.data, table.astype(float))
    assert list(view.ids) == ids


@pytest.mark.parametrize(("cell", "message"), [("oops", "holds 'oops'"), ("", "has no value")])
def test_a_fault_in_a_late_block_names_its_line(read, monkeypatch, cell, message):
    monkeypatch.setattr(text_tables, "_MOST_BLOCK_BYTES", 100)
    with pytest.raises(ValueError, match=f"line 132, column 'b' {message}"):
        read("a,b,c\n" + (BARE + "\n") * 10 + f"1,{cell},3\n" + BARE)


def test_parquet_in_row_groups_and_of_mixed_types(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(50, 20))).add_prefix("x").set_axis(pd.RangeIndex(5, 55))
    table = table.assign(x3=rng.integers(0, 9, 50), x5=rng.random(50) < 0.5, x7=table["x7"].map(repr))
    table.to_parquet(tmp_path / "t.parquet", row_group_size=16)
    view = read_view(tmp_path / "t.parquet")
    np.testing.assert_array_equal(view.data, table.astype(float))
    assert list(view.ids) == [str(n) for n in range(5, 55)]


@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
def test_a_list_of_dates_is_one_column(tmp_path, name):
    dates = [f"2024-04-07 13:00:0{n}.2" for n in range(9)]
    (tmp_path / name).write_text("\n".join(["time", *dates]))
    assert read_labels(tmp_path / name).data[:, 0].tolist() == dates
