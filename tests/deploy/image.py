"""Builds the container image with buildah, and runs a job on real Mesos from it: `make image-test`.

It needs root, buildah and debootstrap, and no container engine. The base image is made here, so none is pulled.
"""

import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.mesos import RealMesos, free_port

ROOT = Path(__file__).parents[2]
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
USER = 10001


def main(folder, stack):
    environment = os.environ | {"BUILDAH_ISOLATION": "chroot", "BUILDAH_FORMAT": "docker"}
    command = ["buildah", "--storage-driver=vfs", "--root", folder / "storage", "--runroot", folder / "run"]

    def buildah(*args, **options):
        return subprocess.run(
            [*command, *args], env=environment, check=True, text=True, stdout=subprocess.PIPE, **options
        ).stdout

    print("making a base image", flush=True)
    base = ["debootstrap", "--variant=minbase", "--include=python3-venv", "stable", folder / "base"]
    subprocess.run(base, check=True, stdout=subprocess.DEVNULL)
    scratch = buildah("from", "scratch").strip()
    buildah("add", scratch, folder / "base", "/")
    buildah("commit", "--quiet", "--rm", scratch, "base")

    print("building the image", flush=True)
    (folder / "pip.conf").write_text("[global]\ncert = /run/ca.crt\n")
    mounts = [f"--volume={CERTIFICATES}:/run/ca.crt:ro", f"--volume={folder / 'pip.conf'}:/etc/pip.conf:ro"]
    buildah("build", "--pull=false", "--build-arg=BASE=base", "--tag=offerd", *mounts, ROOT)
    image = json.loads(buildah("inspect", "--type=image", "offerd"))["Docker"]["config"]
    assert image["User"] == str(USER)

    print("running it", flush=True)
    mesos = stack.enter_context(RealMesos(1))
    token = folder / "token"
    token.write_text("a-token-from-a-secret-file\n")
    os.chown(token, USER, USER)
    settings = {
        "OFFERD_MESOS__MASTER": mesos.address,
        "OFFERD_API__LISTEN": f"127.0.0.1:{free_port()}",
        "OFFERD_API__TOKEN_FILE": "/run/token",
    }
    (volume,) = image["Volumes"]
    inside = [
        "run",
        f"--volume={token}:/run/token:ro",
        *(f"--env={name}={value}" for name, value in settings.items()),
        buildah("from", "--pull=false", "offerd").strip(),
        "--",
    ]
    daemon = subprocess.Popen([*command, *inside, *image["Entrypoint"], *image["Cmd"]], env=environment)
    stack.callback(daemon.wait, 30)
    stack.callback(daemon.terminate)
    for _ in range(60):
        health = [*command, *inside, *image["Healthcheck"]["Test"][1:]]
        if subprocess.run(health, env=environment, capture_output=True).returncode == 0:
            break
        time.sleep(0.5)
    else:
        raise SystemExit("the health check never passed")

    assert buildah(*inside, "offerd", "run", "--", "echo", "hello from Mesos") == "hello from Mesos\n"
    assert "agent-0" in buildah(*inside, "offerd", "console", input="hosts\n")
    buildah(*inside, "offerd", "run", "--detach", "--", "sleep", "60")
    while not any(task["state"] == "TASK_RUNNING" for task in mesos.operator("GET_TASKS").get("tasks", [])):
        time.sleep(0.2)

    pid = int(buildah(*inside, "cat", f"{volume}/pid"))  # chroot isolation shares our process ids
    assert Path(f"/proc/{pid}").stat().st_uid == USER
    os.kill(pid, signal.SIGTERM)
    assert daemon.wait(30) == 0
    assert [task["state"] for task in mesos.operator("GET_TASKS")["tasks"]] == ["TASK_RUNNING"]
    print("the image ran a job as a non-root user, and stopped cleanly with its task still running")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="offerd-image-") as name, ExitStack() as exits:
        Path(name).chmod(0o755)
        main(Path(name), exits)
