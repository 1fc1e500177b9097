"""transfer: who sends what to whom, its check on gloo, and its times on the emulator."""

import random
from itertools import chain, pairwise
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.expectations import ceiling_gb_s
from hccl_bench.operations.transfer import Routes
from tests.support.made_up import A3, plan_for
from tests.support.product import ONCE, bench, results
from tests.support.rig import traced, true_us


@pytest.mark.parametrize("seed", range(40))
def test_every_element_is_sent_once_in_its_block_and_the_receivers_get_equal_parts(seed):
    chance = random.Random(seed)
    senders, receivers, blocks = chance.randint(1, 9), chance.randint(1, 9), chance.choice([1, 2, 7, 64])
    routes = Routes(senders, receivers, chance.randint(max(blocks, receivers), 300), blocks)
    sent, received = (
        [list(routes.flows(rank)) for rank in ranks] for ranks in (range(senders), range(senders, senders + receivers))
    )
    assert sorted(chain(*sent)) == sorted(chain(*received))
    assert max(map(len, sent + received)) <= routes.most_peers
    edges = {block * routes.length // blocks for block in range(blocks + 1)}
    for flows in sent:
        pieces = [(flow.source_at + a, flow.source_at + b) for flow in flows for a, b in pairwise(routes.cuts(flow))]
        assert [at for start, stop in pieces for at in range(start, stop)] == list(range(routes.length))
        assert {at for piece in pieces for at in piece} == edges | {flow.source_at for flow in flows}
    lengths = [sum(flow.length for flow in flows) for flows in received]
    assert max(lengths) - min(lengths) <= 1
    for flows, length in zip(received, lengths, strict=True):
        assert [at for flow in flows for at in range(flow.at, flow.at + flow.length)] == list(range(length))


def test_half_of_the_ranks_is_the_same_case_as_that_number():
    (row,) = plan_for("transfer", A3, devices="8", senders="half,4", sizes="1M").rows
    assert row.senders == "4" and ceiling_gb_s(row) == ceiling_gb_s(plan_for("sendrecv", A3, devices="8").rows[0])


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"senders": "2"}, "give --devices 3 or more"),
        ({"blocks": "1024"}, "too few elements for 1,024 blocks"),
        ({"devices": "1"}, "at least 2 devices"),
        ({"devices": "8", "senders": "1", "sizes": "4"}, "too few elements for 7 receivers"),
    ],
)
def test_a_transfer_that_cannot_be_made_is_skipped_with_the_reason(flags, reason):
    (row,) = plan_for("transfer", A3, **{"devices": "2", "sizes": "1K"} | flags).rows
    assert row.status == "skipped" and reason in row.reason


def test_blocks_are_refused_for_a_collective():
    with pytest.raises(UserError, match="--blocks applies only to transfer"):
        plan_for("allreduce", blocks="4")


def test_every_shape_of_transfer_arrives_whole_on_gloo():
    shapes = "--devices 4 --senders 1,2,3 --blocks 1,5,700 --sizes 6002 --dtype bf16,fp8e4m3"
    shown = bench(f"run transfer {shapes} {ONCE} --no-db --out run").out
    rows = results()
    assert len(rows) == 18 and {(row["status"], row["checked"]) for row in rows} == {("ok", "true")}
    for row in rows:
        shares = list(map(float, row["sender_shares"].split()))
        assert (len(shares), round(sum(shares), 2)) == ((3, 1) if row["senders"] == "3" else (0, 0))
        busiest = float(row["busbw_gb_s"]) / float(row["algbw_gb_s"])
        assert busiest == pytest.approx(3 if row["senders"] == "3" else 1, rel=1e-3)
    assert "senders' shares" in shown and "senders' shares" in bench("report run/results.csv").out


def test_a_requirement_finds_the_rows_of_a_transfer():
    Path("r.yaml").write_text("requirements: [{collective: transfer, devices: 2, sizes: 4K, max_time_us: 1e7}]")
    bench(f"run transfer --sizes 4K {ONCE} --no-db --out run")
    bench("accept r.yaml run")


def test_the_time_is_that_of_the_last_receiver_and_a_slow_sender_has_a_small_share(npu, no_process_left):
    env = npu | {"CANN_EMU_SLOW_DEVICE": "1", "CANN_EMU_TRACE": "trace", "CANN_EMU_GB_S": "2"}
    bench("run transfer --devices 3 --senders 1,2 --blocks 4 --sizes 1M --no-db --out run", env=env)
    scattered, incast = results()
    assert float(scattered["time_us"]) == pytest.approx(3 * true_us(1 << 19, gb_s=2), rel=0.03)
    healthy, slow = true_us(2 << 20, gb_s=2), 3 * true_us(1 << 20, gb_s=2)
    assert float(incast["time_us"]) == pytest.approx(slow, rel=0.03)
    shares = list(map(float, incast["sender_shares"].split()))
    assert shares == pytest.approx([slow / (healthy + slow), healthy / (healthy + slow)], abs=0.01)
    batches = [call for calls in traced() for call in calls if call.function == "HcclBatchSendRecv"]
    assert {call["count"] for call in batches} == {str((1 << 20) // 4 // 2)}


def test_one_wrong_bit_in_the_last_block_is_found(npu, no_process_left):
    env = npu | {"CANN_EMU_CORRUPT_BYTES": "65536", "CANN_EMU_VERSION": "9.0.0"}
    bench(f"run transfer --devices 2 --blocks 16 --sizes 32K,64K {ONCE} --no-db --out run", env=env, code=1)
    right, wrong = results()
    assert right["status"] == "ok" and wrong["reason"].startswith("rank 1: first bad index 32767")
