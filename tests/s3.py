"""A real S3 server on loopback: rclone, which serves each subfolder as a bucket."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests import command


def has_server():
    rclone = shutil.which("rclone")
    return (
        rclone
        and "serve s3"
        in subprocess.run([rclone, "serve", "s3", "--help"], capture_output=True, text=True).stdout
    )


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(folder, log):
    """The environment of a client. Whatever the machine's own AWS settings are, none is used."""
    port = command.free_port()
    line = [
        "rclone",
        "serve",
        "s3",
        folder,
        "--addr",
        f"127.0.0.1:{port}",
        "--auth-key",
        "key,secret",
    ]
    line += ["--config", os.devnull, "-vv", "--log-file", log]
    with command.started(line, stdout=None, stderr=None):
        command.wait_until(lambda: is_listening(port))
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "FSSPEC_S3_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
