import pytest

from vqa_ray.errors import UserError
from vqa_ray.pipeline.hardware import Hardware, Nodes

LAPTOP = [Nodes(cpus=8, gpus=0)]
AUTOSCALING = [Nodes(cpus=0, gpus=0), Nodes(cpus=16, gpus=4, most=2)]


def test_auto_takes_gpus_where_the_cluster_can_have_them():
    assert Hardware.choose(AUTOSCALING, "auto").worker_resources(8, []) == {"GPU": 1}
    assert not Hardware.choose(AUTOSCALING, "cpu").gpu
    assert not Hardware.choose([*LAPTOP, Nodes(4, 1, most=0)], "auto").gpu


def test_a_request_that_can_never_be_met_is_an_error():
    with pytest.raises(UserError, match="no GPU"):
        Hardware.choose(LAPTOP, "gpu")
    with pytest.raises(UserError, match="no CPU"):
        Hardware.choose(AUTOSCALING[:1], "auto")
    with pytest.raises(UserError, match="more than 8 GPUs"):
        Hardware.choose(AUTOSCALING, "auto").check_workers(9)


@pytest.mark.parametrize(("workers", "idle", "cpus"), [(1, [8], 8), (3, [8], 2), (4, [3, 3, 3], 1), (2, [0], 1)])
def test_cpu_workers_share_the_idle_cores_and_still_fit(workers, idle, cpus):
    assert Hardware.choose(LAPTOP, "auto").worker_resources(workers, idle) == {"CPU": cpus}


@pytest.mark.parametrize(
    ("nodes", "most_cpus", "expected"),
    [
        (LAPTOP, 8, (1, {"num_cpus": 8, "num_gpus": 0})),
        ([Nodes(12, 0), Nodes(4, 0)], 8, (2, {"num_cpus": 6, "num_gpus": 0})),
        (AUTOSCALING, 8, (8, {"num_cpus": 4, "num_gpus": 1})),
        (AUTOSCALING, 2, (8, {"num_cpus": 2, "num_gpus": 1})),
    ],
)
def test_replicas_take_equal_parts_of_a_node(nodes, most_cpus, expected):
    assert Hardware.choose(nodes, "auto").replicas(most_cpus) == expected


@pytest.mark.parametrize(
    ("nodes", "trials", "workers", "expected"),
    [
        (LAPTOP, 162, 1, (8, {"CPU": 1})),
        (LAPTOP, 3, 1, (3, {"CPU": 2})),
        (LAPTOP, 162, 3, (2, {"CPU": 1})),
        (AUTOSCALING, 162, 1, (48, {"GPU": 0.1666})),
        (AUTOSCALING, 9, 1, (9, {"GPU": 0.5})),
        (AUTOSCALING, 5, 1, (5, {"GPU": 1})),
        (AUTOSCALING, 162, 2, (4, {"GPU": 1})),
    ],
)
def test_trials_fill_the_cluster_and_share_a_gpu_only_if_they_must(nodes, trials, workers, expected):
    assert Hardware.choose(nodes, "auto").trial_slots(trials, workers, 6, [8]) == expected
