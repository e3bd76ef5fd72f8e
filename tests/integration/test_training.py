"""Training through real processes: kills, signals, locks, devices and hosts."""

import contextlib
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
from tensorboardX.proto import event_pb2

import debias_vae
from debias_vae import UserError, load_config
from debias_vae.devices import backend
from debias_vae.models import vae
from debias_vae.serialization import workdir as workdirs
from debias_vae.training import loop, trainer
from tests.support.commands import build_command, run_cli
from tests.support.configs import TINY_CONFIG, TINY_FLAGS
from tests.support.images import read_images, write_pngs

KILL_COUNT = int(os.environ.get("KILLS", 2))


def read_scalars(workdir, tag, run_name="vae_seed_0"):
    values = {}
    for path in sorted((workdir / "logs" / run_name).iterdir()):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack("<Q", data[:8])
            event = event_pb2.Event.FromString(data[12 : 12 + length])
            for value in event.summary.value:
                if value.tag == tag:
                    values[event.step] = value.simple_value
            data = data[16 + length :]
    return values


def build_train_arguments(data, workdir, *flags):
    return ["train", "--data", data, "--workdir", workdir, *TINY_FLAGS, *flags]


def start_command(arguments, **environment):
    return subprocess.Popen(
        build_command(*arguments), stderr=subprocess.PIPE, text=True, env=os.environ | environment
    )


def wait_until(process, condition):
    while process.poll() is None and not condition():
        time.sleep(0.002)


def wait_for_success(process):
    _, stderr = process.communicate(timeout=600)
    assert process.returncode == 0, stderr
    return stderr


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextlib.contextmanager
def start_two_hosts(arguments):
    cluster_flags = [f"--coordinator_address={find_free_address()}", "--num_processes=2"]
    processes = [
        start_command([*arguments, *cluster_flags, f"--process_id={i}"], JAX_NUM_CPU_DEVICES="2")
        for i in (0, 1)
    ]
    try:
        yield processes
    finally:
        for host in processes:
            host.kill()


def test_logged_validation_loss_decreases(workdir):
    losses = read_scalars(workdir, "validation/loss")
    assert list(losses) == [40, 80, 120]
    assert losses[120] < losses[40]


def test_each_member_keeps_its_best_checkpoint(images, tmp_path):
    config, x = load_config(**TINY_CONFIG), read_images(images["mnist"][:64]).pixels
    # The likelihood of inverted images falls during training, so an early checkpoint is best.
    members = loop.train_model(vae.build_vae(config, 1), config, x, 1 - x, [0, 1], tmp_path)
    for seed, member in enumerate(members):
        losses = read_scalars(tmp_path, "validation/loss", f"vae_seed_{seed}")
        assert member.step == min(losses, key=losses.get) < 120
    assert members[0].validation_loss != members[1].validation_loss


def test_accelerator_backend_matches_the_cpu_backends_losses(images, monkeypatch):
    config, x = load_config(**TINY_CONFIG), read_images(images["mnist"][:64]).pixels

    def compute_losses():
        members = trainer.Trainer(vae.build_vae(config, 1), config, [0, 1], x, x)
        return members.run_steps(trainer.replicate(members.init_state()), 0, 4)[1]

    expected = compute_losses()
    monkeypatch.setattr(backend, "get_backend", lambda: backend.ACCELERATOR)
    np.testing.assert_allclose(compute_losses(), expected, rtol=1e-3, atol=0.05)


@pytest.mark.slow
def test_kills_and_signals_do_not_change_the_result(workdir, tmp_path):
    """Set the environment variable KILLS=20 for a longer test."""
    data, run = workdir.parent / "train.npy", tmp_path / "run"
    steps = [f"--config.steps={400 * KILL_COUNT}", f"--config.pose_max_steps={200 * KILL_COUNT}"]
    run_cli(*build_train_arguments(data, tmp_path / "uninterrupted", *steps))
    rng, arguments = np.random.default_rng(0), build_train_arguments(data, run, *steps)

    def start_and_wait_for_training():
        logs = set(run.glob("logs/vae*/*"))
        process = start_command(arguments)
        wait_until(process, lambda: set(run.glob("logs/vae*/*")) - logs)
        return process

    for signum in (signal.SIGTERM, signal.SIGINT):
        process = start_and_wait_for_training()
        process.send_signal(signum)
        saved = re.search(r"saved at step (\d+)", process.communicate()[1])
        assert process.returncode == 128 + signum
        assert (run / "checkpoints" / "vae" / saved[1]).is_dir()
    for kill_index in range(KILL_COUNT):
        process = start_and_wait_for_training()
        if kill_index % 2:
            wait_until(process, lambda: any(run.glob("checkpoints/*/*tmp*")))
        time.sleep(rng.uniform(0, 0.03 if kill_index % 2 else 3))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    assert "Resuming" in run_cli(*arguments).stderr
    resumed, uninterrupted = (
        np.load(path / "detector.npz") for path in (run, tmp_path / "uninterrupted")
    )
    for name in uninterrupted:
        np.testing.assert_array_equal(resumed[name], uninterrupted[name], err_msg=name)


@pytest.mark.slow
def test_loss_curve_is_independent_of_the_device_and_host_count(images, tmp_path, unoptimized):
    write_pngs(tmp_path / "images", images["fashion_train"][:100])
    (tmp_path / "images" / "notes.md").touch()

    def build_arguments(name, *flags):
        schedule_flags = [
            "--config.steps=12",
            "--config.validations=4",
            "--config.learning_rate=2e-4",
        ]
        return build_train_arguments(tmp_path / "images", tmp_path / name, *schedule_flags, *flags)

    wait_for_success(start_command(build_arguments("one")))
    wait_for_success(start_command(build_arguments("four"), JAX_NUM_CPU_DEVICES="4"))
    with start_two_hosts(build_arguments("hosts")) as processes:
        primary_stderr, secondary_stderr = map(wait_for_success, processes)
    skipped_files_message = f" in {tmp_path / 'images'}: "
    assert skipped_files_message in primary_stderr
    assert skipped_files_message not in secondary_stderr
    for name in ("four", "hosts"):
        for tag in ("train/loss", "validation/loss"):
            expected = read_scalars(tmp_path / "one", tag)
            assert len(expected) == 4
            assert read_scalars(tmp_path / name, tag) == pytest.approx(expected, rel=1e-3, abs=0.05)
    assert len(list((tmp_path / "hosts" / "logs" / "vae_seed_0").iterdir())) == 1

    # Checkpoints from four devices on two hosts resume on one, and give the same scores.
    x, before = images["mnist"][:5], debias_vae.load(tmp_path / "hosts")
    (tmp_path / "hosts" / "detector.npz").unlink()
    assert "Resuming" in wait_for_success(start_command(build_arguments("hosts")))
    reloaded = debias_vae.load(tmp_path / "hosts").score(x, alpha=0.1)
    np.testing.assert_allclose(reloaded.score, before.score(x, alpha=0.1).score, rtol=1e-3)


def test_sigterm_stops_a_host_that_is_not_training_yet():
    script = f"""
import signal, time
from debias_vae import distributed
distributed.initialize_runtime(False, "{find_free_address()}", 1, 0)
signal.raise_signal(signal.SIGTERM)
time.sleep(5)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGTERM


def test_all_hosts_fail_on_a_locked_workdir(tmp_path):
    with (
        workdirs.lock_workdir(tmp_path),
        start_two_hosts(build_train_arguments("noise", tmp_path)) as processes,
    ):
        for host in processes:
            assert "error: Another run" in host.communicate(timeout=600)[1]


def test_another_run_is_never_overwritten(workdir, detector, images, tmp_path):
    run = shutil.copytree(workdir, tmp_path / "run")
    x, before = images["fashion_train"][:1000], (run / "detector.npz").read_bytes()
    with pytest.raises(UserError, match=r"config\.seed is 0 there and 1 here"):
        debias_vae.fit(x, workdir=run, **TINY_CONFIG, seed=1)
    (run / "debias_vae.json").unlink()
    with pytest.raises(UserError, match=r"data is 1,000 images .* there and 999 images"):
        debias_vae.fit(x[1:], workdir=run, **TINY_CONFIG)
    with workdirs.lock_workdir(run):
        process = run_cli(*build_train_arguments(workdir.parent / "train.npy", run), status=1)
    assert "Another run" in process.stderr
    assert (run / "detector.npz").read_bytes() == before
    assert not (run / "debias_vae.json").exists()  # a refused run writes nothing


def test_fitting_again_keeps_a_recalibration(workdir, detector, images, tmp_path):
    detector.calibrate(images["fashion_test"][:123]).save(tmp_path)
    reloaded = debias_vae.fit(images["fashion_train"][:1000], workdir=tmp_path, **TINY_CONFIG)
    assert len(reloaded.calibration) == 123


def test_divergence_raises_and_suggests_a_learning_rate(images, tmp_path):
    with pytest.raises(UserError, match=r"diverged.*learning_rate"):
        debias_vae.fit(images["mnist"][:64], workdir=tmp_path, **TINY_CONFIG, learning_rate=1e30)
    assert not (tmp_path / "detector.npz").exists()


def test_write_failure_prints_a_one_line_error(workdir, tmp_path):
    arguments = build_train_arguments(workdir.parent / "train.npy", tmp_path)
    limited_command = ["bash", "-c", 'ulimit -f 8 && exec "$@"', "-", *build_command(*arguments)]
    process = subprocess.run(limited_command, capture_output=True, text=True)
    error_lines = [
        line for line in process.stderr.splitlines() if line.strip() and "%|" not in line
    ]
    assert (process.returncode, [line[:19] for line in error_lines]) == (
        1,
        ["error: Cannot write"],
    ), error_lines
    assert "File too large" in error_lines[0]
