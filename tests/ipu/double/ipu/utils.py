from .config import system


def reset_ipu_seed(
    seed, device="/device:IPU:0", cpu_device="cpu", experimental_identical_replicas=False
):
    assert system, "the IPUs are not configured"
    assert 0 <= seed < 2**31
