"""Saved models come back whole, and other files get a clear error."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import stored_models
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sparse_ad import AlternatingDiffusion, DiffusionMap, common_test, load
from sparse_ad.datasets import loops
from sparse_ad.estimators.storage import VERSION

FIXTURES = Path(__file__).parent / "fixtures"
VIEWS = loops(700)[0]
OLD, NEW = [np.r_[view[:600], view[:9]] for view in VIEWS], [view[600:] for view in VIEWS]


def widen(views):
    return [sparse.hstack([sparse.csr_array(view), sparse.csr_array((len(view), 40_000))]) for view in views]


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (AlternatingDiffusion(scale=["rank", "standard"], n_neighbors=np.array([10, 12])), list),
        (AlternatingDiffusion("auto", refine=True, random_state=np.random.default_rng(0)), list),
        (AlternatingDiffusion(view_columns=[slice(0, 64), range(64, 128)]), np.hstack),
        (AlternatingDiffusion(order="pairs"), lambda views: [*views, views[0][:, :9]]),
        (AlternatingDiffusion(metric="cosine"), widen),
        (DiffusionMap(3, t=2, bandwidth=0.2), np.hstack),
    ],
)
def test_a_loaded_model_answers_as_the_saved_one(model, form, tmp_path):
    model.fit(form(OLD)).metadata_["note"] = {"$array": "only text"}
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.metadata_ == model.metadata_
    for name in ("embedding_", "eigenvalues_", "residuals_", "excluded_", "support_"):
        assert_array_equal(getattr(loaded, name), getattr(model, name))
    assert_array_equal(loaded.transform(form(NEW)), model.transform(form(NEW)))
    assert_array_equal(loaded.distances([0, 605], [1, 2]), model.distances([0, 605], [1, 2]))
    assert_array_equal(loaded.propagate([3]), model.propagate([3]))


def test_a_new_process_transforms_to_the_same_bits(tmp_path):
    views, _ = loops(12_000, n_private=2)
    model = AlternatingDiffusion().fit([view[:11_000] for view in views])
    model.save(tmp_path / "model")
    np.save(tmp_path / "new.npy", [view[11_000:] for view in views])
    code = "import numpy as n, sparse_ad as s; n.save('out.npy', s.load('model').transform(list(n.load('new.npy'))))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "out.npy"), model.transform([view[11_000:] for view in views]))


def test_format_1_still_opens():
    model, expected = load(FIXTURES / "alternating-format-1.sad"), np.load(FIXTURES / "alternating-format-1.npz")
    assert_array_equal(model.embedding_, expected["embedding"])
    assert_allclose(model.transform(list(expected["new"])), expected["places"], atol=1e-5)
    assert_allclose(model.distances([0, 1], None, 2), expected["distances"], atol=1e-7)
    assert common_test(model).pvalue <= 0.01


@pytest.mark.parametrize(
    ("name", "version"),
    [
        (name, version)
        for name in stored_models.CASES
        for version in range(stored_models.FIRST_FORMAT.get(name, 1), VERSION + 1)
    ],
)
def test_stored_models_give_their_old_answers(name, version):
    model = load(stored_models.FOLDER / f"{name}-{version}.sad")
    expected = np.load(stored_models.FOLDER / f"answers-{version}.npz")
    new = stored_models.CASES[name][2](list(expected["new"]))
    for key, value in stored_models.answers(model, new).items():
        assert_allclose(value, expected[f"{name} {key}"], atol=1e-5, err_msg=key)


@pytest.fixture
def saved(tmp_path):
    AlternatingDiffusion().fit(NEW).save(tmp_path / "model")
    return tmp_path / "model"


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return path


def test_truncated_damaged_and_foreign_files(saved):
    whole, middle = saved.read_bytes(), saved.stat().st_size // 2
    flipped = whole[:middle] + bytes(byte ^ 255 for byte in whole[middle : middle + 99]) + whole[middle + 99 :]
    arrays = (FIXTURES / "alternating-format-1.npz").read_bytes()
    for content, message in [
        (whole[:middle], "truncated"),
        (b"", "truncated"),
        (flipped, "damaged"),
        (pickle.dumps({}), "not a sparse_ad model"),
        (arrays, "not a sparse_ad model"),
    ]:
        saved.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            load(saved)


def test_a_newer_file(saved):
    with pytest.raises(ValueError, match="newer sparse_ad"):
        load(rewritten(saved, "index.json", lambda text: json.dumps(json.loads(text) | {"version": VERSION + 1})))


def test_indices_in_a_file_are_checked(saved):
    with pytest.raises(ValueError, match="damaged"):
        load(rewritten(saved, "fit/views/0/walk/affinities/indices.npy", lambda data: data[:-4] + b"\xff\xff\xff\x7f"))


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    before, model = saved.read_bytes(), load(saved)

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(sys.platform == "win32", reason="permissions are POSIX's")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_model_keeps_its_permissions(saved, mode):
    saved.chmod(mode)
    load(saved).save(saved)
    assert saved.stat().st_mode & 0o777 == mode


def test_any_bit_flipped_in_the_zips_directory_is_harmless_or_named(saved):
    whole, expected = saved.read_bytes(), load(saved).embedding_
    with zipfile.ZipFile(saved) as archive:
        first_entry = range(archive.start_dir, archive.start_dir + 46)
    n_refused = 0
    for position in (*first_entry, *range(len(whole) - 22, len(whole))):
        for bit in 0, 3, 7:
            saved.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << bit]) + whole[position + 1 :])
            try:
                embedding = load(saved).embedding_
            except ValueError as error:
                n_refused += 1
                assert str(saved) in str(error)
            else:
                assert_array_equal(embedding, expected)
    assert n_refused > 50


def test_a_compressed_member_is_refused_before_it_is_unpacked(saved):
    with zipfile.ZipFile(saved, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("large.npy", bytes(10**6))
    with pytest.raises(ValueError, match="compressed members"):
        load(saved)
