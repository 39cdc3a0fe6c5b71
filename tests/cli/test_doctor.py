import pytest

from reprotrain.base.machine.cores import usable_cores
from reprotrain.cli import doctor_command as doctor
from reprotrain.cli.main import main
from reprotrain.engine.placement import gpus
from reprotrain.engine.placement.devices import Machine
from reprotrain.engine.replay import first_updates
from tests.stand_in_gpus import install_cards


def test_without_a_card_it_describes_the_cpu(capsys):
    main(["doctor"])
    output = capsys.readouterr().out
    assert f"{usable_cores()} core" in output
    assert f"{doctor.RECIPE}  {min(usable_cores(), 4)} stream" in output
    assert output.endswith("There is no accelerator to check against the CPU.\n")


@pytest.mark.slow
def test_a_card_that_tensorflow_cannot_use_fails_it(monkeypatch, capsys):
    install_cards(monkeypatch, 2, usable=False)
    monkeypatch.setattr(doctor, "nvidia_driver", gpus.nvidia_driver)
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    output = capsys.readouterr().out
    assert "GPU 1            A100, 42.9 GB, compute capability 8.0" in output
    assert "the libraries of reprotrain's `gpu` extra" in output


@pytest.mark.slow
def test_each_trial_of_a_gpu_passes_with_the_cpu_in_its_place(monkeypatch, capsys):
    machine = Machine("GPU", 2, 2**34, bfloat16_is_fast=True)
    on_cpu = {"device": "cpu", "strict_precision": True}
    trials = {name: options | on_cpu for name, options in doctor.gpu_trials(machine)}
    monkeypatch.setattr(doctor, "trials_for", lambda _: trials)
    main(["doctor"])
    assert capsys.readouterr().out.count(": agrees\n") == len(trials) == 5


@pytest.mark.slow
def test_other_updates_than_the_cpus_and_a_failed_training_both_fail_it(monkeypatch, capsys):
    trials = {"wrong": {"executor": "compiled"}, "broken": {"device": "gpu"}}
    monkeypatch.setattr(doctor, "trials_for", lambda _: trials)
    rates = first_updates.learning_rates
    # Only the replay is in this process.
    monkeypatch.setattr(first_updates, "learning_rates", lambda *a: [1.1 * r for r in rates(*a)])
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    output, errors = capsys.readouterr()
    assert "wrong: FAILED: the loss" in output
    assert "broken: FAILED: it did not train: device = 'gpu', but" in output
    assert "2 of 2 checks failed" in errors
