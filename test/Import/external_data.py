# RUN: %python %s %t
"""Weights in a file beside the model: the layouts that load, and those refused."""

from support.external_data import LOCATION, WEIGHT, check_values, model_and_data, write
from support.refusals import LFS_POINTER, assert_model_refused
from support.runner import run_tests
from support.tools import compile_model


def check_loads(model, folder):
    check_values(compile_model(model, folder / "out.mlir"), folder)


def test_offsets_that_are_not_aligned(folder):
    model, data = model_and_data(gap=3)
    write(folder / LOCATION, data)
    check_loads(write(folder / "model.onnx", model), folder)


def test_data_in_a_subfolder(folder):
    model, data = model_and_data(f"weights/{LOCATION}")
    write(folder / "weights" / LOCATION, data)
    check_loads(write(folder / "model.onnx", model), folder)


def test_hugging_face_cache(folder):
    """Both files are links to blobs with other names, outside the snapshot."""
    model, data = model_and_data()
    snapshot = folder / "snapshots" / "5d41402a" / "onnx"
    snapshot.mkdir(parents=True)
    for name, blob, content in [("model.onnx", "a1", model), (LOCATION, "b2", data)]:
        write(folder / "blobs" / blob, content)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    check_loads(snapshot / "model.onnx", folder)


def test_missing_data(folder):
    model = write(folder / "model.onnx", model_and_data()[0])
    assert_model_refused(model, folder, LOCATION, "does not exist")


def test_data_that_ends_early(folder):
    content, data = model_and_data()
    model = write(folder / "model.onnx", content)
    for end in (-1, WEIGHT.nbytes // 2):
        write(folder / LOCATION, data[:end])
        assert_model_refused(model, folder, LOCATION, "too short")


def test_data_that_is_a_git_lfs_pointer(folder):
    write(folder / LOCATION, LFS_POINTER.encode())
    model = write(folder / "model.onnx", model_and_data()[0])
    assert_model_refused(model, folder, LOCATION, "Git LFS pointer")


def test_data_outside_the_folder(folder):
    # The neighbour's name starts with the folder's, which fools a prefix check.
    neighbour = folder / "model2" / LOCATION
    (folder / "model" / "sub").mkdir(parents=True)
    relative = f"../model2/{LOCATION}"
    for location in (relative, f"sub/../{relative}", str(neighbour)):
        content, data = model_and_data(location)
        write(neighbour, data)
        model = write(folder / "model" / "model.onnx", content)
        phrases = (f"model2/{LOCATION}", "outside the model's folder")
        assert_model_refused(model, folder, *phrases)


run_tests(globals())
