from reprotrain.benchmarks.spec import select
from reprotrain.benchmarks.suite import BenchmarkJob, run_jobs

SPEC = r"""
scaled:
  cmd: echo rate 30
  parameters: {parts: [4, 0]}
  data: {throughput: {regexp: 'rate (\d+)'}}
  derived: {throughput: {expr: "{throughput} / {parts}"}}
"""


def results_of(spec, folder):
    (folder / "spec.yml").write_text(spec)
    variants = select([folder / "spec.yml"], [], include_convergence=False)
    jobs = [BenchmarkJob(variant, local=True) for variant in variants]
    return list(run_jobs(jobs, folder / "out", None, print))


def test_a_derived_metric_takes_the_place_of_the_printed_one_of_its_name(tmp_path):
    divided, by_zero = results_of(SPEC, tmp_path)
    assert (divided.metrics, divided.failures) == ({"throughput": 7.5}, ())
    assert by_zero.failures
    assert not by_zero.metrics


def test_a_script_that_names_no_interpreter_fails_only_its_own_variant(tmp_path):
    (tmp_path / "bare").write_text("echo\n")
    (tmp_path / "bare").chmod(0o755)
    bare, after = results_of("a: {cmd: ./bare}\nb: {cmd: echo}", tmp_path)
    assert bare.failures[0].startswith("it could not start: ./bare")
    assert not after.failures
