import gc
import os

import pytest

from tests.support import network, no_ranks, preloading, quiet_machine, rig
from tests.support.product import processes_here, wait_until


def pytest_addoption(parser):
    parser.addoption("--require-rig", action="store_true", help="fail, and do not skip, where the rig cannot be built")
    parser.addoption("--no-ranks", action="store_true", help="skip every test that starts a rank")


def pytest_configure(config):
    config.addinivalue_line("markers", "npu: runs the real torch-npu over the emulator")
    config.addinivalue_line("markers", "cold_start: its workers import torch themselves, as they do for a user")
    config.addinivalue_line("markers", "quiet_machine: after a false stall or late rank, it is run again alone")
    os.environ["PYTHONPATH"] = str(preloading.FOLDER)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the many processes would compile the product anew
    if config.getoption("--no-ranks"):
        os.environ[no_ranks.SWITCH] = "1"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The garbage collector would otherwise walk every module and test, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(100_000)
        gc.enable()


def pytest_collection_finish():
    no_ranks.watch(no_ranks.skip)


def pytest_itemcollected(item):
    if "preloaded_npu" in item.fixturenames:
        item.add_marker("npu")
    if item.get_closest_marker("quiet_machine"):
        item.add_marker(pytest.mark.flaky(reruns=1, only_rerun=[quiet_machine.FalseDelay.__name__]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception as error:
        mark = item.get_closest_marker("quiet_machine")
        if mark and (ranks := quiet_machine.false_delays(item.funcargs["tmp_path"], **mark.kwargs)):
            raise quiet_machine.FalseDelay(f"ranks {sorted(ranks)} stalled or were late") from error
        raise


@pytest.fixture(scope="session", autouse=True)
def preloaded_gloo():
    if no_ranks.SWITCH in os.environ:
        os.environ["PRELOADED_GLOO"] = ""
        yield
        return
    with preloading.preloading("gloo", [], {}) as variable:
        os.environ.update(variable)
        yield


@pytest.fixture(scope="session")
def preloaded_npu(request):
    if no_ranks.SWITCH in os.environ:
        no_ranks.skip()
    try:
        environment = rig.environment()
    except rig.Unavailable as reason:
        if request.config.getoption("--require-rig"):
            raise
        pytest.skip(str(reason))
    with preloading.preloading("hccl", ["torch_npu"], environment) as variable:
        yield environment | variable


@pytest.fixture
def npu(request, preloaded_npu):
    """The environment in which a process has the real torch-npu and emulated devices. Add settings with `|`."""
    return rig.environment() if request.node.get_closest_marker("cold_start") else preloaded_npu


@pytest.fixture
def ascend_950(npu):
    if not rig.wheel_has("Ascend950"):
        pytest.skip(f"torch-npu {rig.TORCH} does not know the 950")
    return npu | {"CANN_EMU_CHIP": "Ascend950PR_9599", "CANN_EMU_MEMORY_GIB": "110"}


@pytest.fixture(autouse=True)
def share_of_the_machine(request, tmp_path_factory):
    is_rerun = getattr(request.node, "execution_count", 1) > 1
    with quiet_machine.held(tmp_path_factory.getbasetemp().parent, alone=is_rerun):
        yield


@pytest.fixture(autouse=True)
def own_folder(request, tmp_path, monkeypatch):
    """Each test has a folder and an environment of its own."""
    monkeypatch.chdir(tmp_path)
    if request.node.get_closest_marker("cold_start"):
        monkeypatch.delenv("PRELOADED_GLOO", raising=False)
        monkeypatch.setenv("TEST_COLD_START", "1")
    for name in os.environ:
        if name.startswith(("HCCL_", "ASCEND_", "CANN_EMU_", "SLURM_", "MASTER_")) or name in ("RANK", "WORLD_SIZE"):
            monkeypatch.delenv(name)


@pytest.fixture
def no_process_left():
    if no_ranks.SWITCH in os.environ:
        no_ranks.skip()
    yield
    wait_until(lambda: not processes_here(), 10)


@pytest.fixture
def hosts():
    if not network.available():
        pytest.skip("needs root and iproute2, for network namespaces")
    return network.Hosts
