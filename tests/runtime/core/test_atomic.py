import pytest

from model_runtime.core.atomic import replace_file_atomically, stage_files, write_text_atomically


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_write_text_atomically_replaces_the_file_and_leaves_no_other(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    write_text_atomically(tmp_path / "a.txt", "new")
    assert read_directory(tmp_path) == {"a.txt": "new"}


def test_write_text_atomically_uses_the_default_permissions(tmp_path):
    (tmp_path / "plain.txt").write_text("text")
    write_text_atomically(tmp_path / "atomic.txt", "text")
    assert (tmp_path / "atomic.txt").stat().st_mode == (tmp_path / "plain.txt").stat().st_mode


def test_replace_file_atomically_keeps_the_old_file_on_error(tmp_path):
    def write_and_fail():
        with replace_file_atomically(tmp_path / "a.txt") as temporary_path:
            temporary_path.write_text("partial")
            raise KeyboardInterrupt

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert read_directory(tmp_path) == {"a.txt": "old"}


def test_stage_files_replaces_only_the_named_files(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "notes").write_text("kept")
    with stage_files(tmp_path, ["a", "b"]) as staging_directory:
        for name in ("a", "b", "scratch"):
            (staging_directory / name).write_text("new")
    assert read_directory(tmp_path) == {"a": "new", "b": "new", "notes": "kept"}


def test_stage_files_moves_nothing_on_error(tmp_path):
    def write_and_fail():
        with stage_files(tmp_path, ["a", "b"]) as staging_directory:
            (staging_directory / "a").write_text("new")
            raise KeyboardInterrupt

    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert read_directory(tmp_path) == {"a": "old"}
