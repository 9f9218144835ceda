"""Ray and S3 clients reach outward by default, so these tests run only where there is no way out:

unshare -rn pytest -m services
"""

import socket
import struct

import pytest


@pytest.fixture(scope="package", autouse=True)
def loopback_only():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Run these in a network namespace of their own: unshare -rn pytest -m services")
    import fcntl

    set_flags, up = 0x8914, 1
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "*")
        yield
