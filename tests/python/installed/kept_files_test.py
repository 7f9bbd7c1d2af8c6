"""A run with values off destroys no file that was there before it."""

import os

import pytest


def contents_of(folder):
    return {
        str(path.relative_to(folder)): path.readlink()
        if path.is_symlink()
        else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture
def run_shell(run):
    return lambda script: run(
        "accel-simulate", "--values=off", "cuda=1", "--", "sh", "-ec", script
    )


def test_checkpoints_are_put_back_and_the_runs_own_set_aside(run_python, tmp_path):
    source = """
        import os, safetensors.torch
        weights = {"w": torch.ones(4, device="cuda")}
        torch.save(weights, "plain.pt")
        torch.save(weights, "new.pt")
        os.replace("new.pt", "renamed.pt")
        safetensors.torch.save_file(weights, "model.safetensors")
        print(torch.load("plain.pt")["w"].tolist())
    """
    assert run_python(source).stdout == "[1.0, 1.0, 1.0, 1.0]\n"
    before = contents_of(tmp_path)
    finished = run_python(source, "--values=off")
    assert (finished.returncode, finished.stdout) == (0, "[0.0, 0.0, 0.0, 0.0]\n")
    after = contents_of(tmp_path)
    for name in "plain.pt", "renamed.pt", "model.safetensors":
        assert after.pop(f"{name}.values-off") != before[name]
        assert (
            f"put back: {name}; the run's own is {name}.values-off" in finished.stderr
        )
    assert after == before


@pytest.mark.parametrize(
    "script",
    [
        "echo zeros > old/a; echo again > old/a",
        "echo zeros > last",
        "echo zeros > 'second name'",
        "rm -r old",
        "mv old older; echo zeros > older/a; rm -r older",
        "echo zeros > new; mv new old/a",
        "ln -sf elsewhere last",
        "truncate -s 0 old/a",
        "python -c \"open('other', 'a+b').truncate(0)\"",
        "mv other rotated; echo zeros > other; echo zeros > rotated; rm rotated",
        "printf z | dd of=old/a conv=notrunc",
        "echo zeros | tee old/a; kill -9 $$",
        'rm -r "$PWD"/* "$PWD"/.accel-* || true',
    ],
)
def test_any_change_is_undone(run_shell, tmp_path, script):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a").write_text("weights")
    (tmp_path / "old/a").chmod(0o640)
    (tmp_path / "old/a.values-off").write_text("an earlier run's")
    (tmp_path / "other").write_text("more weights")
    (tmp_path / "last").symlink_to("old/a")
    os.link(tmp_path / "old/a", tmp_path / "second name")
    before, facts = contents_of(tmp_path), (tmp_path / "old/a").stat()
    assert "put back" in run_shell(script).stderr
    after, now = contents_of(tmp_path), (tmp_path / "old/a").stat()
    assert {name: after.get(name) for name in before} == before
    assert all(".values-off" in name for name in after.keys() - before.keys())
    assert (now.st_mode, now.st_mtime_ns) == (facts.st_mode, facts.st_mtime_ns)


def test_new_files_and_appended_lines_stay(run_shell, tmp_path):
    (tmp_path / "log").write_text("1\n")
    (tmp_path / "new").touch()
    finished = run_shell("echo 2 >> log; echo 3 > new; echo 4 > new; : > gone; rm gone")
    assert "put back" not in finished.stderr
    assert contents_of(tmp_path) == {"log": b"1\n2\n", "new": b"4\n"}


def test_a_file_that_cannot_be_kept_is_not_changed(run_shell, tmp_path):
    (tmp_path / "large").write_bytes(b"w" * 100_000)
    finished = run_shell("trap '' XFSZ; ulimit -f 8; printf z 1<> large || true")
    assert finished.returncode == 125
    assert "large may not be changed" in finished.stderr
    assert contents_of(tmp_path) == {"large": b"w" * 100_000}


def test_a_file_that_is_opened_and_left_alone_is_the_same_file(run_shell, tmp_path):
    (tmp_path / "database").write_text("rows")
    before = (tmp_path / "database").stat().st_ino
    assert "put back" not in run_shell(": 1<> database").stderr
    assert (tmp_path / "database").stat().st_ino == before


OFF = "accel-simulate --values=off cuda=1 -- sh -c"


def until(condition):
    return f"until {condition}; do sleep 0.05; done"


@pytest.mark.parametrize(
    "script",
    [
        # Its standard error has no reader.
        f"{OFF} 'echo 0 > a; echo 0 > b' 2>&1 | true",
        # A job outlives it.
        f"{OFF} '({until('[ -e 1 ]')}; echo 0 > a; echo > 2) &'; echo > 1; {until('[ -e 2 ]')}",
        # A second run starts during the first, and ends after it.
        (
            f"({OFF} 'echo 0 > a; echo > 1; {until('[ -e 2 ]')}'; echo > 3) & {until('[ -e 1 ]')}; "
            f"{OFF} 'echo 1 > a; echo > 2; {until('[ -e 3 ]')}; echo 2 > a'"
        ),
    ],
)
def test_files_outlast_an_untidy_end(run, tmp_path, script):
    for name in "ab":
        (tmp_path / name).write_text("weights")
    run("sh", "-c", script)
    assert [(tmp_path / name).read_text() for name in "ab"] == ["weights"] * 2
