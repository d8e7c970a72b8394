"""Machines for tests: each has its own processes, /tmp, home and name, on a network with no route out."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import cluster

HOME = "/tmp/home"
ADDRESSES = {
    name: f"10.213.0.{number}" for number, name in enumerate(("laptop", "head", "worker", "head2", "gpu"), 1)
}

_PACKAGES = ("episweep", "search", "models", "data_prep", "cluster")
_SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_UNSHARE = ["unshare", "--net", "--pid", "--uts", "--mount", "--fork", "--kill-child", "--mount-proc"]
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "LANG": "C.UTF-8",
}


def why_impossible():
    """What this machine lacks for the test network, or None."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "namespaces need root on Linux"
    tools = ("unshare", "nsenter", "ip", "ssh", "ssh-keygen", "sshd", "rsync")
    if absent := [tool for tool in tools if not _which(tool)]:
        return f"{', '.join(absent)} not found; install openssh-server, rsync and iproute2"
    ip = _which("ip")
    script = f"{ip} link add veth0 type veth peer name veth1 && {ip} link add bridge0 type bridge"
    tried = subprocess.run([*_UNSHARE, "sh", "-c", script], capture_output=True, text=True)
    return f"cannot make namespaces: {tried.stderr.strip()}" if tried.returncode else None


def until(condition, what, seconds=240):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} seconds for {what}"
        time.sleep(0.5)
    return value


class Machine:
    """It lives until `switch_off`, or until this process ends. The project's source is hidden from it."""

    def __init__(self, name, folder, address=None):
        self.name, self.address, self.folder = name, address or ADDRESSES[name], folder
        self.home = self.file(HOME)
        self.home.mkdir(parents=True)
        self.environment = {**_ENVIRONMENT, "HOME": HOME, "PATH": f"{sys.prefix}/bin:{_SYSTEM_PATH}"}
        self._process = subprocess.Popen(
            [*_UNSHARE, "bash", "-euc", self._boot_script()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": _SYSTEM_PATH},
        )
        assert self._process.stdout.readline() == b"up\n", f"{name} did not boot"
        self.pid = psutil.Process(self._process.pid).children()[0].pid

    def file(self, path):
        """Where a file under the machine's /tmp lies, seen from outside."""
        return self.folder / "tmp" / Path(path).relative_to("/tmp")

    @contextmanager
    def running(self, *command, env=(), **streams):
        """A command started in the home folder. What is left of it is killed afterwards."""
        enter = [_which("nsenter"), f"--target={self.pid}", "--net", "--pid", "--uts", "--mount"]
        with subprocess.Popen(
            [*enter, "env", f"--chdir={HOME}", *map(str, command)],
            env=self.environment | dict(env),
            stdin=subprocess.DEVNULL,
            text=True,
            **streams,
        ) as process:
            try:
                yield process
            finally:
                # The command is a child of nsenter, which passes no signal on.
                with suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(process.pid).children() if process.poll() is None else ():
                        child.kill()

    def run(self, *command, status=0, env=()):
        """The finished command, which must have ended with this status (None for any)."""
        with self.running(*command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            output, errors = process.communicate(timeout=400)
        assert status in (None, process.returncode), f"{command}: {process.returncode}\n{output}\n{errors}"
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def ip(self, *commands):
        for command in commands:
            enter = [_which("nsenter"), f"--target={self.pid}", "--net", _which("ip")]
            subprocess.run([*enter, *command.split()], check=True)

    def serve_ssh(self, public_key, variables=(), **resources):
        """Let this key log in. Ray gets these resources, and not all of the real machine's."""
        (self.home / "authorized_keys").write_bytes(public_key)
        self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host_key")
        environment = _ENVIRONMENT | {
            **dict(variables),
            "RAY_OVERRIDE_RESOURCES": json.dumps(resources),
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 << 20),
        }
        variables = " ".join(shlex.quote(f"{name}={value}") for name, value in environment.items())
        (self.home / "sshd_config").write_text(
            f"HostKey {HOME}/host_key\nAuthorizedKeysFile {HOME}/authorized_keys\nUsePAM no\nStrictModes no\n"
            f"PermitRootLogin prohibit-password\nPasswordAuthentication no\nSetEnv {variables}\n"
        )
        self.run(_which("sshd"), "-f", f"{HOME}/sshd_config")

    def switch_off(self):
        """Every process dies at once, as in a power cut."""
        self._process.kill()
        self._process.communicate()

    def _boot_script(self):
        users = Path("/etc/passwd").read_text().splitlines()
        addresses = ADDRESSES | {self.name: self.address}
        files = {
            "passwd": [f"root::0:0::{HOME}:/bin/bash", *(u for u in users if not u.startswith("root:"))],
            "hosts": ["127.0.0.1 localhost", *(f"{address} {name}" for name, address in addresses.items())],
            "nsswitch.conf": ["passwd: files", "group: files", "hosts: files"],
            "profile": [],
        }
        steps = [["hostname", self.name], ["ip", "link", "set", "lo", "up"]]
        for name, lines in files.items():
            (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
            steps.append(["mount", "--bind", self.folder / name, f"/etc/{name}"])
        source = Path(cluster.__file__).resolve().parents[1]
        emptied = ["/dev/shm", "/run", *(source / package for package in _PACKAGES)]
        steps += [["mount", "-t", "tmpfs", "tmpfs", folder] for folder in emptied]
        steps.append(["mkdir", "/run/sshd"])
        for needed in {sys.prefix, sys.base_prefix}:
            if Path(needed).is_relative_to("/tmp"):
                self.file(needed).mkdir(parents=True, exist_ok=True)
                steps.append(["mount", "--rbind", needed, self.file(needed)])
        steps.append(["mount", "--rbind", self.folder / "tmp", "/tmp"])
        lines = [shlex.join(map(str, step)) for step in steps]
        # As the first process, bash reaps the orphans while it waits for this process to close the pipe.
        return "\n".join([*lines, "echo up", "cat >/dev/null", "exit"])


def connect(laptop, *nodes):
    """Join the machines by a bridge on the laptop, and make the laptop's key."""
    laptop.ip(
        "link add bridge0 address 02:00:00:00:00:01 type bridge",
        f"addr add {laptop.address}/24 dev bridge0",
        "link set bridge0 up",
    )
    laptop.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    laptop.key = (laptop.home / "key.pub").read_bytes()
    for node in nodes:
        plug(laptop, node)


def plug(laptop, node, prefix=24):
    laptop.ip(
        f"link add to-{node.name} type veth peer name eth0 netns {node.pid}",
        f"link set to-{node.name} master bridge0 up",
    )
    node.ip(f"addr add {node.address}/{prefix} dev eth0", "link set eth0 up")


def _which(tool):
    return shutil.which(tool, path=f"{_SYSTEM_PATH}:{os.environ.get('PATH', '')}")
