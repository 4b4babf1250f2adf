"""One node of a cluster on loopback, where `ray start --address` refuses: PORT CPUS [head]."""

import signal
import sys
from unittest import mock

from ray._private.node import Node
from ray._private.parameter import RayParams

port, cpus, *head = sys.argv[1:]
role = {"gcs_server_port": int(port)} if head else {"gcs_address": f"127.0.0.1:{port}"}
parameters = RayParams(
    **role,
    num_cpus=int(cpus),
    node_ip_address="127.0.0.1",
    object_store_memory=10**8,
    include_dashboard=False,
    no_monitor=True,
    dashboard_agent_listen_port=0,
    min_worker_port=0,
    max_worker_port=0,
)
with mock.patch.object(Node, "start_api_server"):  # it would ask cloud metadata addresses
    node = Node(parameters, head=bool(head))
print("started", flush=True)
signal.pause()
