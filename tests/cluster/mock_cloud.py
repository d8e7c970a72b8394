"""A cloud for Ray's real autoscaler: moto answers as EC2, and each instance boots as a `Machine`."""

import ctypes
import io
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from werkzeug.wrappers import Request

from tests.cluster.machines import Machine, plug
from tests.cluster.mock_aws import KEY, REGION, SECRET, MockAws, serving

_RANGES = ("172.31.0.0/16", "54.214.0.0/16")
"""Those from which moto takes private and public addresses."""
_NETWORK_NAMESPACE = 0x40000000
_OVER_QUOTA = (
    "<Response><Errors><Error><Code>VcpuLimitExceeded</Code><Message>You have requested more vCPU capacity "
    "than your current vCPU limit</Message></Error></Errors></Response>"
)


class MockCloud:
    def __init__(self, laptop, folder):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.ec2.models import ec2_backends

        self.is_over_quota = False
        self.boots_workers = True
        self.prepare = lambda machine: None
        """Called before a machine lets anyone in."""
        self.machines = {}
        """Those that have booted, by their instances' ids."""
        self.ec2 = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        self._laptop, self._folder, self._aws = laptop, folder, MockAws()
        self._lock = threading.Lock()

    def __call__(self, request, respond):
        body = Request(request).get_data()
        if self.is_over_quota and b"Action=RunInstances" in body:
            respond("400 Bad Request", [("Content-Type", "application/xml")])
            return [_OVER_QUOTA.encode()]
        with self._lock:
            return self._aws(request | {"wsgi.input": io.BytesIO(body)}, respond)

    @contextmanager
    def running(self):
        """The API listens inside the laptop's network, which has no route out."""
        done = threading.Event()
        with ExitStack() as stack, ThreadPoolExecutor(1) as inside, ThreadPoolExecutor(1) as outside:
            endpoint = inside.submit(self._listen, stack).result()
            self.environment = {
                "AWS_ENDPOINT_URL": f"http://{endpoint}",
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
            }
            self._laptop.environment |= self.environment
            self._laptop.ip(*(f"route add {each} dev bridge0" for each in _RANGES))
            keeping = outside.submit(self._keep_up, done)
            try:
                yield self
            finally:
                done.set()
                keeping.result()

    def instances(self, kind):
        """The ids of the `head` or `worker` instances that are paid for."""
        with self._lock:
            return [
                each.id
                for each in self.ec2.all_instances()
                if each.state == "running"
                and any((tag["key"], tag["value"]) == ("ray-node-type", kind) for tag in each.get_tags())
            ]

    def reclaim(self, *ids):
        """As a spot market does."""
        with self._lock:
            self.ec2.terminate_instances(list(ids))

    def boot(self, instance_id, prepare=lambda machine: None):
        instance = self.ec2.get_instance(instance_id)
        machine = Machine(instance_id[:10], self._folder / instance_id, instance.private_ip)
        plug(self._laptop, machine, prefix=16)
        machine.ip(f"addr add {instance.public_ip}/32 dev eth0", f"route add {self._laptop.address} dev eth0")
        self.prepare(machine)
        prepare(machine)
        [key] = (self._laptop.home / ".ssh").glob("*.pem")
        machine.serve_ssh(subprocess.check_output(["ssh-keygen", "-y", "-f", key]), self.environment)
        self.machines[instance_id] = machine
        return machine

    def _listen(self, stack):
        with Path(f"/proc/{self._laptop.pid}/ns/net").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _NETWORK_NAMESPACE) == 0
        return stack.enter_context(serving(self, self._laptop.address))

    def _keep_up(self, done):
        try:
            while not done.wait(0.5):
                heads, workers = self.instances("head"), self.instances("worker")
                for instance_id in {*heads, *(workers if self.boots_workers else ())} - self.machines.keys():
                    self.boot(instance_id)
                for instance_id in self.machines.keys() - {
                    *self.instances("head"),
                    *self.instances("worker"),
                }:
                    self.machines.pop(instance_id).switch_off()
        finally:
            for machine in self.machines.values():
                machine.switch_off()
