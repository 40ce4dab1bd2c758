"""The model file: writing an estimator's parameters and state, and reading them back. See docs/model-format.md."""

import inspect
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from sparse_ad._version import __version__
from sparse_ad.engine.footprint import ModelOutline, ViewOutline
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.archive import DAMAGE, read_header, read_state, write_archive
from sparse_ad.runtime.memory import SMALL, ScratchError

FORMAT, VERSION = "sparse_ad model", 3
_RESTORED_BYTES = 16  # for each sample and view, beside the stored arrays


def _plain(value: Any) -> Any:
    if isinstance(value, slice):
        return {"slice": _plain([value.start, value.stop, value.step])}
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # the seed that was drawn from it is in the state
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def _revived(value: Any) -> Any:
    if isinstance(value, dict):
        return slice(*value["slice"])
    return [_revived(item) for item in value] if isinstance(value, list) else value


class Savable:
    """An estimator that ``load`` can bring back. Its state is nested dicts and lists of arrays and JSON values."""

    metadata_: dict[str, Any]
    _saved_as: str  # the public class that ``load`` makes
    _shared_runtime: Runtime | None = None  # a command's, whose other steps count against the same limit

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def _check_fitted(self) -> None:
        if not hasattr(self, "timings_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")

    def _state(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def _runtime(self) -> Runtime:
        if self._shared_runtime:
            return self._shared_runtime
        params = self.get_params()
        return Runtime(**{name: params[name] for name in Runtime.PARAMETERS if name in params})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, atomically. ``sparse_ad.load`` reads it."""
        self._check_fitted()
        header = {
            "format": FORMAT,
            "version": VERSION,
            "written_by": __version__,
            "estimator": self._saved_as,
            "params": {
                name: _plain(value) for name, value in self.get_params().items() if name not in Runtime.PARAMETERS
            },
            "metadata": getattr(self, "metadata_", {}),
        }
        write_archive(path, header, self._state())


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """A model's archive and its header in today's format. Any damage that the block meets is reported as such."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except DAMAGE as error:
            raise ValueError(f"{path} is truncated, or is not a sparse_ad model") from error
        try:
            header = read_header(archive) if "index.json" in archive.namelist() else {}
            if header.get("format") == FORMAT and header["version"] <= VERSION:
                if header["version"] == 1:
                    _upgrade_format_1(header)
                yield archive, header
                return
        except ScratchError:
            raise
        except DAMAGE as error:
            raise ValueError(f"{path} is a damaged model file: {error}") from error
    if header.get("format") != FORMAT:
        raise ValueError(f"{path} is not a sparse_ad model")
    raise ValueError(
        f"{path} has format version {header['version']}, from a newer sparse_ad, and this release reads up to "
        f"version {VERSION}: upgrade sparse_ad"
    )


def _upgrade_format_1(header: dict[str, Any]) -> None:
    """Format 1 had no learned metric and no verdict, and its window was always a parameter."""
    if header["estimator"] == "AlternatingDiffusion":
        header["params"]["focus"] = header["state"]["weighs_by_agreement"] = False
    for state, window in (header["state"], header["params"]["exclude_window"]), (header["state"].get("refiner"), 0):
        if state and "fit" in state:
            state["fit"] |= {"window": window, "left_out": {}, "explained": []}
            for view in state["fit"]["views"]:
                view |= {"projection": None, "thrifty": False}


def _kind(header: dict[str, Any], kinds: Iterable[type[Savable]]) -> type[Savable]:
    kind = next((kind for kind in kinds if kind._saved_as == header["estimator"]), None)
    if kind is None:
        raise ValueError(f"it names an unknown estimator, {header['estimator']!r}")
    return kind


def read_model(path: str | os.PathLike[str], kinds: Iterable[type[Savable]], runtime: Runtime | None = None) -> Savable:
    """The model in a file, which must be of one of these ``kinds``. It will work with ``runtime``, if given."""
    with _opened(path) as (archive, header):
        model = _kind(header, kinds)(**{name: _revived(value) for name, value in header["params"].items()})
        model._shared_runtime = runtime
        model._restore(read_state(archive, header["state"], runtime.empty if runtime else np.empty))
        model.metadata_ = header["metadata"]
        return model


class Preview(NamedTuple):
    """What a model that can place new samples expects of them."""

    view_features: list[list[Any] | None]
    metadata: dict[str, Any]
    outline: ModelOutline


def preview_model(path: str | os.PathLike[str], kinds: Iterable[type[Savable]]) -> Preview:
    """From the header and the shapes of the arrays alone."""
    with _opened(path) as (archive, header):
        if hasattr(_kind(header, kinds), "transform"):
            state = read_state(archive, header["state"], None)
            sizes = [member.file_size for member in archive.infolist()]
            return Preview(list(state["view_features"]), dict(header["metadata"]), _outline(state, sizes))
    raise ValueError(f"{path} holds a {header['estimator']}, which cannot place new samples")


def _view_outline(view: dict[str, Any]) -> ViewOutline:
    if isinstance(points := view["points"], dict):
        return ViewOutline(points["$csr"]["data"], False)
    return ViewOutline(points, view["metric"] != "precomputed")


def _outline(state: dict[str, Any], sizes: list[int]) -> ModelOutline:
    fits = [each["fit"] for each in (state, state.get("refiner")) if each]
    views = [view for fit in fits for view in fit["views"]]
    return ModelOutline(
        list(map(_view_outline, views)),
        0 if state.get("joining") else len(fits[0]["views"]),
        sum(view["n_neighbors"] for view in views),
        max(len(fit["values"]) for fit in fits),
        _RESTORED_BYTES * len(fits[0]["slots"]) * len(views) + sum(size for size in sizes if size < SMALL),
        sum(sizes),
    )
