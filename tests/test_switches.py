"""Which hosts share a switch."""

from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.health.switches import read_switches, switches_of
from hccl_bench.ranks.launchers.detection import slurm_switch

LEAVES = {"n01": "leaf1", "n02": "leaf1", "n03": "leaf2"}


def read(text):
    Path("topology").write_text(text, newline="")
    return read_switches(Path("topology"))


@pytest.mark.parametrize(
    "text",
    [
        "# racks\nSwitchName=leaf1 Nodes=n[01-02] LinkSpeed=2\nSwitchName=leaf2 Nodes=n03\n"
        "SwitchName=top Switches=leaf[1-2]\n",
        "\ufeffswitchname = leaf1\tNODES=n01, \\\r\n  n02 # two\r\n\r\nSWITCHNAME=leaf2 nodes=n03",
        "SwitchName=leaf1 Level=0 LinkSpeed=1 Nodes=n[01-02]\nSwitchName=leaf2 Level=0 LinkSpeed=1 Nodes=n03\n"
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[01-03] Switches=leaf[1-2]\n",
        "BlockName=leaf1 Nodes=n[01-02]\nBlockName=leaf2 Nodes=n03\nBlockSizes=2\n",
        "host,switch\nn01,leaf1\nn02,leaf1\nn03,leaf2\n",
        "Cabling\r\n\r\nPort;Switch;Host\r\n1;leaf1;n[01-02]\r\n;;\r\n1;leaf2;n03\r\n2;leaf2;n03\r\n",
        "| host | switch |\n|---|---|\n| n01 | leaf1 |\n| n02 | leaf1 |\n| n03 | leaf2 |\n",
    ],
)
def test_every_form_gives_the_same_switches(text):
    assert read(text) == LEAVES


def test_a_host_on_several_switches_has_all_their_names():
    assert read("host,switch\na,y\na,x\n") == {"a": "x+y"}


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "the file is empty; give Slurm's"),
        ("node,tor\na,b\n", ":1: the header lacks host, switch; give Slurm's"),
        ("host,switch\na,x\nb,\n", ":3: the switch is missing"),
        ("host,switch\n,x\n", ":2: the host is missing"),
        ("SwitchName=a Nodes=n1\nSwitchName=b Nodes=n[3-1]\n", r":2: \[3-1\] is not a range"),
        ("SwitchName=a Nodes=n1 n2\n", ":1: expected a line such as"),
        ("SwitchName=a Node=n1\n", ":1: expected a line such as"),
        ("SwitchName=a Nodes=n1\nInclude more.conf\n", ":2: Include is not followed"),
        ("SwitchName=top Switches=s[1-2]\n", "puts no host on a switch"),
        ("SwitchName=a Nodes=n[1-9999999]\n", "more than the limit"),
        ("---\n- topology: main\n  tree:\n", "topology.yaml is not read"),
    ],
)
def test_a_bad_file_gets_one_clear_error(text, error):
    with pytest.raises(UserError, match=error):
        read(text)


@pytest.mark.parametrize(
    ("address", "pattern", "switch"),
    [
        ("top.leaf1.n01", "switch.switch.node", "leaf1"),
        ("top.leaf1.n01.example", "switch.switch.node", "leaf1"),
        ("top.leaf1.n01", "", "leaf1"),
        ("b1.n01", "block.node", "b1"),
        ("n01.example", "node", ""),
        ("", "", ""),
    ],
)
def test_slurm_tells_the_leaf(address, pattern, switch):
    assert slurm_switch({"SLURM_TOPOLOGY_ADDR": address, "SLURM_TOPOLOGY_ADDR_PATTERN": pattern}) == switch


def test_the_file_wins_and_sources_are_not_mixed():
    hosts, warnings = ["N01.example", "n02", "n04"], []
    lldp, slurm = {"n02": "mac"}, {"n02": "s0", "n04": "s1", "n09": "s1"}
    assert switches_of(hosts, None, [lldp, slurm], warnings.append) == {"n02": "s0", "n04": "s1"} and not warnings
    assert switches_of(hosts, LEAVES, [lldp, slurm], warnings.append) == {"N01.example": "leaf1", "n02": "leaf1"}
    assert warnings[0].startswith("--topology does not list n04,")
