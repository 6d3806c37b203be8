"""A Ray cluster of two nodes, with a CPU each, in a network that has only loopback. It ends with its first process."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

ADDRESS = "127.0.0.1:6379"
APART = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
NODE = "ray start --node-ip-address 127.0.0.1 --num-cpus 1 --object-store-memory 100000000 --disable-usage-stats"
SCRIPT = f"""set -e; ip link set lo up
{NODE} --head --include-dashboard false >&2
{NODE} --address {ADDRESS} >&2
echo ready; read -r _"""


def is_possible():
    return not subprocess.run([*APART, "ip", "link", "set", "lo", "up"], capture_output=True).returncode


class Cluster:
    def __init__(self, first, environment):
        self.first, self._environment = first, environment

    def start(self, *command, cwd):
        enter = ["nsenter", "--target", self.first.pid, "--user", "--preserve-credentials", "--net", "--pid", "--mount"]
        words = [*enter, f"--wd={cwd}", "setsid", "--wait", *command]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return psutil.Popen(list(map(str, words)), env=self._environment, text=True, **pipes)

    def run(self, *command, cwd, code=0):
        with self.start(*command, cwd=cwd) as process:
            printed, logged = process.communicate(timeout=280)
        assert process.returncode == code, printed + logged
        return printed, logged

    def trainers(self):
        return [each for each in self.first.children(recursive=True) if "RayTrainWorker" in " ".join(each.cmdline())]


@contextmanager
def two_nodes():
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "RAY_TMPDIR": folder, "GLOO_SOCKET_IFNAME": "lo"}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with psutil.Popen([*APART, "sh", "-c", SCRIPT], env=environment, **pipes) as process:
            assert process.stdout.readline() == b"ready\n"
            yield Cluster(process.children()[0], environment)
