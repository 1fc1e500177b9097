import os

import pytest

from tests.support import network, rig
from tests.support.product import processes_here, wait_until


def pytest_addoption(parser):
    parser.addoption("--require-rig", action="store_true", help="fail, and do not skip, where the rig cannot be built")


def pytest_configure(config):
    config.addinivalue_line("markers", "npu: runs the real torch-npu over the emulator")


def pytest_itemcollected(item):
    if "npu" in item.fixturenames:
        item.add_marker("npu")


@pytest.fixture(scope="session")
def npu(request):
    """The environment in which a process has the real torch-npu and emulated devices. Add settings with `|`."""
    try:
        return rig.environment()
    except rig.Unavailable as reason:
        if request.config.getoption("--require-rig"):
            raise
        pytest.skip(str(reason))


@pytest.fixture
def ascend_950(npu):
    if not rig.wheel_has("Ascend950"):
        pytest.skip(f"torch-npu {rig.TORCH} does not know the 950")
    return npu | {"CANN_EMU_CHIP": "Ascend950PR_9599", "CANN_EMU_MEMORY_GIB": "110"}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test has a folder and an environment of its own."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ:
        if name.startswith(("HCCL_", "ASCEND_", "CANN_EMU_", "SLURM_", "MASTER_")) or name in ("RANK", "WORLD_SIZE"):
            monkeypatch.delenv(name)


@pytest.fixture
def no_process_left():
    yield
    wait_until(lambda: not processes_here(), 10)


@pytest.fixture
def hosts():
    if not network.available():
        pytest.skip("needs root and iproute2, for network namespaces")
    return network.Hosts
