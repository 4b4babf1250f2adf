import shutil

import pytest
from support.lab import TINY, analyze, callback, contents, curves, only_run, rows, sweep

from lit_grok.errors import InputError


@pytest.fixture
def run(tiny_sweep, tmp_path):
    return only_run(shutil.copytree(tiny_sweep, tmp_path / "copy"))


@pytest.mark.parametrize("model", ["transformer", "mlp", "mlp2"])
def test_replay_gives_the_online_numbers_and_changes_nothing(model, tmp_path):
    assert sweep(tmp_path, *TINY, f"model={model}", flags=callback("Norm")) == 0
    run, before = only_run(tmp_path), contents(tmp_path)
    assert analyze("replay", tmp_path, "--callback", "energy", *callback("Norm")) == 0
    assert contents(tmp_path) == before

    online = {row["epoch"]: row for row in rows(run.path / "energy.csv")}
    replayed = rows(run.analysis_dir / "energy.csv")
    assert [int(row["epoch"]) for row in replayed] == sorted({*run.snapshot_paths(), 300})
    assert all(online[row["epoch"]].items() <= row.items() for row in replayed)

    logged = {(row["epoch"], row["tag"]): row["value"] for row in rows(run.path / "callbacks.csv")}
    for row in rows(run.analysis_dir / "user_callbacks-Norm.csv"):
        assert float(row["mine/epoch"]) == int(row["epoch"])
        for tag in ("mine/norm", "mine/test_acc"):
            assert row[tag] == logged[row["epoch"], tag]


def test_replaying_again_replaces_the_curves_even_while_the_run_is_locked(run):
    with run.lock():
        assert analyze("replay", run.path) == analyze("replay", run.path) == 0
    points = curves(run.analysis_dir)["energy/embed/d1_0"]
    assert [epoch for epoch, _ in points] == sorted({*run.snapshot_paths(), 300})


def test_damaged_files_are_named_and_kept_and_the_rest_is_used(run, capsys):
    for path in (run.snapshot_path(20), run.checkpoint_path):
        path.write_bytes(path.read_bytes()[:500])
    before = contents(run.path)
    assert analyze("replay", run.path) == 1
    told = capsys.readouterr().err
    assert told.count("epoch_0000020.ckpt is damaged") == told.count("last.ckpt is damaged") == 1
    epochs = {int(row["epoch"]) for row in rows(run.analysis_dir / "energy.csv")}
    assert epochs == set(run.snapshot_paths()) - {20}
    assert contents(run.path) == before


def test_a_failing_callback_is_named_with_its_line_and_the_others_go_on(tmp_path, capsys):
    assert sweep(tmp_path, *TINY, "seed=1", "epochs=60") == 0
    assert analyze("replay", tmp_path, *callback("FailSeedOne"), "--callback", "energy") == 1
    assert "ValueError: planted fault (" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("*/analysis/*.csv")] == ["energy.csv"]


def test_bad_requests_are_refused_before_anything_is_written(run, tmp_path):
    with pytest.raises(InputError, match=r"GradientNorm.*on_before_optimizer_step.*in replay"):
        analyze("replay", run.path, *callback("GradientNorm"))
    with pytest.raises(InputError, match="holds no run"):
        analyze("replay", run.path, run.snapshots_dir)
    assert not run.analysis_dir.exists()
