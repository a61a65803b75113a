import pytest
from shapely.errors import GEOSException

from model_runtime.core import errors
from model_runtime.core.error_translation import translate_errors
from model_runtime.core.errors import (
    FileAccessError,
    HimecError,
    OutOfMemoryError,
)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        GEOSException("std::bad_alloc"),
        GEOSException("bad allocation"),
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
        ImportError("libgdal.so: failed to map segment from shared object"),
    ],
)
def test_translate_errors_detects_allocation_failure_of_each_library(error):
    with pytest.raises(OutOfMemoryError), translate_errors():
        raise error


@pytest.mark.parametrize(
    "error",
    [
        ValueError("bad value"),
        HimecError("The raster out of memory.tif does not exist."),
    ],
)
def test_translate_errors_passes_other_errors(error):
    with pytest.raises(type(error)) as raised, translate_errors():
        raise error
    assert raised.value is error


def test_translate_errors_gives_os_error_a_code(tmp_path):
    with pytest.raises(FileAccessError), translate_errors():
        (tmp_path / "missing").read_bytes()


def test_error_codes_are_unique():
    codes = [
        value.code
        for value in vars(errors).values()
        if isinstance(value, type) and issubclass(value, errors.HimecError)
    ]
    assert sorted(codes) == sorted(set(codes))


def test_translate_errors_redacts_url_in_os_error():
    with pytest.raises(FileAccessError) as caught, translate_errors():
        raise OSError("Cannot read https://example.org/a.tif?signature=secret")
    assert str(caught.value) == "Cannot read https://example.org/a.tif"
