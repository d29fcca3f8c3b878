"""The training example, with a tiny model."""

import sys

import pytest

from examples import train_gpt

TEXT = "héllo wörld\n" * 20
TINY = "--layers 1 --heads 2 --dims 16 --context 8 --batch 8 --learning-rate 0.02 --temp 0"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the program on a file with this content, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(options, content=None):
        (tmp_path / "text.txt").write_bytes(TEXT.encode() if content is None else content)
        arguments = f"train_gpt.py text.txt {TINY} --sample 2 {options}"
        monkeypatch.setattr(sys, "argv", arguments.split())
        train_gpt.main()
        return capsys.readouterr().out

    return run


def test_it_learns_the_text(device, run):
    assert run("--steps 80 --sample 11").endswith("\nhéllo wörld\n\n")


def test_it_learns_with_the_optimizer_on_the_cpu(gpu, run):
    assert run("--steps 80 --sample 11 --cpu-optimizer").endswith("\nhéllo wörld\n\n")


def test_a_resumed_run_ends_as_an_unbroken_one_does(device, run):
    unbroken = run("--steps 6 --checkpoint other.safetensors")
    assert run("--steps 3") != unbroken
    assert run("--steps 6 --resume") == unbroken


@pytest.mark.parametrize(
    ("encoding", "options"), [("utf-8-sig", ""), ("utf-16", "--encoding utf-16")]
)
def test_a_file_from_windows_trains_the_same_model(run, encoding, options):
    content = TEXT.replace("\n", "\r\n").encode(encoding)
    assert run(f"--steps 2 {options}", content) == run("--steps 2 --checkpoint other.safetensors")


@pytest.mark.parametrize(
    ("options", "content", "message"),
    [
        ("", TEXT.encode("cp1252"), "--encoding"),
        ("", "plain text".encode("utf-16-le"), "UTF-16"),
        ("", b"", "is empty"),
        ("", b"short", "has 5 characters"),
        ("--prompt z", None, "The prompt has 'z'"),
        ("--resume", None, "gpt.safetensors"),
    ],
)
def test_a_mistake_ends_with_its_cause(run, options, content, message):
    with pytest.raises(SystemExit, match=message):
        run(options, content)


def test_a_letter_and_its_accent_are_one_character(run):
    decomposed = TEXT.replace("é", "e\N{COMBINING ACUTE ACCENT}").encode()
    assert run("--steps 2", decomposed) == run("--steps 2 --checkpoint other.safetensors")


def test_an_earlier_run_is_not_overwritten(run):
    run("--steps 1")
    with pytest.raises(SystemExit, match="--resume"):
        run("--steps 1")
