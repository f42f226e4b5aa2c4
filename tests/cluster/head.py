"""Runs a one-node Ray cluster until standard input closes. conftest.py sets its environment."""

import sys

import ray

started = ray.init(
    "local",
    num_cpus=2,
    num_gpus=0,
    resources={"TPU": 0},  # or, on finding a chip, Ray would ask a cloud's metadata service about it
    object_store_memory=100 * 2**20,
    include_dashboard=False,
    log_to_driver=False,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[1],
    _system_config={
        "enable_worker_prestart": False,
        "prestart_worker_first_driver": False,
        "idle_worker_killing_time_threshold_ms": 600_000,  # a new one would import torch again
    },
)
print(started.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown(wait_for_processes=True)
