import warnings

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import io, sparse

from sparse_ad.cli.loading import expand
from sparse_ad.errors import DataWarning
from sparse_ad.io import LoadedView, TableOptions, align_views, read_labels, read_view, write_embedding
from sparse_ad.io.destination import Destination
from sparse_ad.io.sources import read_values
from sparse_ad.runtime import Runtime

pytestmark = [pytest.mark.filterwarnings("ignore::FutureWarning"), pytest.mark.filterwarnings("ignore::UserWarning")]
X = np.arange(12.0).reshape(4, 3)
IDS = ["d", "a", "c", "b"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("containers")
    np.save(folder / "a:b.npy", X)
    np.save(folder / "objects.npy", np.array([{}, {}]))
    np.savez(folder / "a.npz", x=X, y=X + 1, objects=np.array([{}]))
    sparse.save_npz(folder / "sparse.npz", sparse.coo_array(X))
    io.savemat(folder / "a.mat", {"x": X, "s": sparse.csc_array(X), "text": "hello"})
    with h5py.File(folder / "new.mat", "w", userblock_size=512) as file:
        file["x"] = X.T
    with (folder / "new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with h5py.File(folder / "a.h5", "w") as file:
        file["group/x"] = X
    zarr.save_group(folder / "a.zarr", x=X, y=X + 1)
    obs = pd.DataFrame({"batch": pd.Categorical(list("uuvv"))}, IDS)
    rna = anndata.AnnData(sparse.csr_matrix(X), obs, obsm={"X_pca": X, "twice": X}, layers={"twice": X})
    rna.write_h5ad(folder / "a.h5ad")
    rna.write_zarr(folder / "cells.zarr")
    mudata.MuData({"rna": rna, "prot": anndata.AnnData(X[::-1], obs.iloc[::-1])}).write(folder / "a.h5mu")
    for suffix in ".npy", ".npz", ".mat", ".h5", ".h5ad", ".parquet", ".tif", ".mp4", ".xlsx":
        (folder / f"junk{suffix}").write_bytes(b"not what the suffix says" * 10)
    return folder


@pytest.mark.parametrize(
    "source",
    [
        *("a:b.npy", "a.npz:x", "sparse.npz", "a.mat:x", "a.mat:s", "new.mat", "a.h5", "a.h5:/group/x", "a.zarr:x"),
        *("a.h5ad", "a.h5ad:X_pca", "a.h5ad:layers/twice", "cells.zarr", "a.h5mu:rna", "a.h5mu:rna/obsm/X_pca"),
    ],
)
def test_arrays_are_found_by_name(folder, source):
    view = read_view(folder / source)
    np.testing.assert_array_equal(view.data.toarray() if sparse.issparse(view.data) else view.data, X)
    if source.startswith(("a.h5ad", "a.h5mu", "cells")):
        assert list(view.ids) == IDS


def test_npy_is_memory_mapped(folder):
    assert isinstance(read_view(folder / "a:b.npy").data, np.memmap)


def test_labels_from_obs(folder):
    assert read_labels(folder / "a.h5mu:rna/obs/batch").data.ravel().tolist() == list("uuvv")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a.npz", "holds 'x', 'y', 'objects': name one"),
        ("a.npz:z", "no array 'z'"),
        ("a.npz:objects", "never unpickled"),
        ("objects.npy", "Python objects"),
        ("a.mat:text", "not rows of numbers"),
        ("a.h5mu", "'prot', 'rna'"),
        ("a.h5ad:twice", "ambiguous.*'obsm/twice', 'layers/twice'"),
        ("junk.xlsx", "cannot tell how to read"),
        *(
            (f"junk.{suffix}", f"cannot read .*junk.{suffix}")
            for suffix in ["npy", "npz", "mat", "h5", "h5ad", "parquet", "tif", "mp4"]
        ),
    ],
)
def test_bad_sources_name_the_cause(folder, source, message):
    with pytest.raises(ValueError, match=message):
        read_view(folder / source)


def named(ids, data=None, **fields):
    return LoadedView(ids, X[: len(ids)] if data is None else data, np.array(list(ids), object), **fields)


def test_rows_and_a_graphs_columns_are_aligned_by_id():
    graph = np.arange(9).reshape(3, 3)
    _, second, third = align_views([named("abc"), named("cab"), named("cba", sparse.csr_array(graph), is_graph=True)])
    np.testing.assert_array_equal(second.data, X[[1, 2, 0]])
    np.testing.assert_array_equal(third.data.toarray(), graph[::-1, ::-1])


def test_row_numbers_out_of_order_beside_a_view_without_ids():
    plain, numbers = LoadedView("plain", np.zeros((4, 1))), ["2", "0", "3", "1"]
    with pytest.warns(DataWarning, match="out of order.*by_position"):
        align_views([plain, named(numbers)])
    with warnings.catch_warnings(action="error"):
        align_views([plain, named(numbers)], by_position=True)
        align_views([plain, named(sorted(numbers))])
        align_views([plain, named(["72", "10", "33", "51"])])


def test_a_view_that_may_be_transposed_is_named():
    with pytest.raises(ValueError, match="if the columns of wide are its samples"):
        align_views([LoadedView("wide", np.zeros((2, 9))), LoadedView("tall", np.zeros((9, 3)))])


def test_absent_ids_become_missing_views():
    first, second = align_views([named("ab"), named("cb")], allow_missing=True)
    assert list(first.ids) == ["a", "b", "c"]
    np.testing.assert_array_equal(np.c_[first.data[:, 0], second.data[:, 0]], [[0, np.nan], [3, 3], [np.nan, 0]])


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([named("abc"), named("ab")], r"ab lacks 1 of the 3 ids \('c'\)"),
        ([named("aab"), named("aba")], "repeats ids"),
        ([named("abcd"), named("dcba"), LoadedView("plain", X)], "plain has no ids"),
        ([named("abc"), LoadedView("plain", X)], "3 rows and plain has 4"),
        ([LoadedView("a", X, empty_rows=(1,)), LoadedView("b", X, empty_rows=(2,))], "empty rows in different places"),
    ],
)
def test_rows_that_cannot_be_paired(views, message):
    with pytest.raises(ValueError, match=message):
        align_views(views)


@pytest.mark.parametrize(("name", "read"), [("a.h5ad", anndata.read_h5ad), ("a.h5mu", mudata.read_h5mu)])
def test_an_embedding_is_added_to_a_copy_by_id(folder, tmp_path, name, read):
    before = (folder / name).read_bytes()
    Destination(tmp_path / name, inputs=[folder / name]).write(named("abc"))
    write_embedding(tmp_path / name, X, key="again")
    result = read(tmp_path / name)
    np.testing.assert_array_equal(result.obsm["X_ad"][:, 0], [np.nan, 0, 6, 3])
    np.testing.assert_array_equal(result.obsm["X_again"], X)
    assert set(result.obsm) >= set(read(folder / name).obsm)
    assert (folder / name).read_bytes() == before
    with pytest.raises(ValueError, match="lacks 1 ids"):
        write_embedding(tmp_path / name, X[:1], np.array(["z"]))
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_new_anndata_file(tmp_path):
    write_embedding(tmp_path / "new.h5ad", X, np.array(IDS))
    view = read_view(tmp_path / "new.h5ad:X_ad")
    np.testing.assert_array_equal(view.data, X)
    assert list(view.ids) == IDS


def test_a_link_to_nothing_is_passed_over(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file["gone"], file["far"] = X, h5py.SoftLink("/none"), h5py.ExternalLink("none.h5", "/x")
    np.testing.assert_array_equal(read_view(tmp_path / "a.h5").data, X)
    with pytest.raises(ValueError, match="no array 'gone'; it has 'x'"):
        read_view(tmp_path / "a.h5:gone")


def test_cell_rangers_matrix(tmp_path):
    counts = sparse.csc_array(X.T.astype(np.int32))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in "data", "indices", "indptr", "shape":
            file[f"matrix/{name}"] = getattr(counts, name)
        file["matrix/barcodes"], file["matrix/features/name"] = np.array(IDS, "S"), np.array(["CD4", "T", "CD3"], "S")
        file["matrix/features/feature_type"] = np.array(["Gene Expression"] * 2 + ["Antibody Capture"], "S")
    genes, proteins = (read_view(name) for name in expand([str(tmp_path / "a.h5")]))
    np.testing.assert_array_equal(sparse.hstack([genes.data, proteins.data]).toarray(), X)
    assert (list(genes.ids), genes.columns, read_view(tmp_path / "a.h5:antibody").columns) == (
        IDS,
        ["CD4", "T"],
        ["CD3"],
    )
    with pytest.raises(ValueError, match="give one of 'Gene Expression', 'Antibody Capture'"):
        read_view(tmp_path / "a.h5")


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix, np.asarray])
def test_matrices_of_several_blocks_are_read_and_aligned_in_scratch_files(tmp_path, form):
    rng, runtime = np.random.default_rng(0), Runtime(memory_limit="1TiB")
    runtime.spare_memory()
    values, order = rng.poisson(0.7, (4000, 600)).astype(np.float32), rng.permutation(4000)
    anndata.AnnData(form(values[order]), pd.DataFrame(index=order.astype(str))).write_h5ad(tmp_path / "a.h5ad")
    first = LoadedView("first", values, np.arange(4000).astype(str).astype(object))
    data = align_views([first, read_view(tmp_path / "a.h5ad", TableOptions(runtime=runtime))], runtime=runtime)[1].data
    assert runtime.reserve(0, 0).in_memory == 0
    np.testing.assert_array_equal(data.toarray() if sparse.issparse(data) else data, values)


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_columns_of_obs_with_blanks_and_a_data_frame_in_obsm(tmp_path, name):
    columns = {"kind": pd.Categorical(["0", None, "1", "0"]), "count": pd.array([1, None, 3, 4], "Int64")}
    cells = anndata.AnnData(X, pd.DataFrame(columns, IDS), obsm={"adt": pd.DataFrame(X, IDS, list("pqr"))})
    (cells.write_zarr if name == "a.zarr" else cells.write_h5ad)(tmp_path / name)
    assert read_values(f"{tmp_path / name}:kind", TableOptions()).data[:, 0].tolist() == ["0", "", "1", "0"]
    np.testing.assert_array_equal(read_values(f"{tmp_path / name}:count", TableOptions()).data[:, 0], [1, np.nan, 3, 4])
    np.testing.assert_array_equal((view := read_view(tmp_path / f"{name}:adt")).data, X)
    assert view.columns == list("pqr")
