"""Teams merge their databases, review the changes, and lose nothing."""

import json
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import hccl_bench
from hccl_bench.database.audit import audit
from hccl_bench.store.database.folder import find_folder, find_folders, open_database
from hccl_bench.store.database.table import HEADER
from tests.support.made_up import A3, straight, write_run
from tests.support.product import bench, column, refused
from tests.test_database import A3_FOLDER, CPU_FOLDER, NAME, TABLE, rows, snapshot
from tests.test_filing import added, follow, sweep, within


def database_of(name, time_us, sizes="1K,2K", **how):
    added(write_run(f"{name}-run", clock=lambda _: time_us, sizes=sizes, **how), root=name)
    return find_folder(Path(name))


def inherited(folder=A3_FOLDER):
    """Writes 48 rows as msmodeling's own collector would."""
    folder.mkdir(parents=True)
    lines = [f"{size},2,DT_BF16,2,{20 + size / 1e4:.2f}," for size in range(2048, 100_000, 2048)]
    (folder / TABLE).write_text("\n".join([",".join(HEADER), *lines, ""]))


def test_a_colleagues_database_arrives_with_its_provenance_and_notes():
    theirs = database_of("alice", 20, edit=lambda made: [replace(row, noisy=True) for row in within(0.1)(made)])
    header, first, second = (theirs / TABLE).read_text().splitlines()
    (theirs / TABLE).write_text(f"{header},note\n{first},new cable\n{second},\n")
    assert "added 2," in bench("db add alice").out
    ours, alices = (open_database(folder).entries("allreduce") for folder in (CPU_FOLDER, theirs))
    assert ours == alices and ours[0].origin.run.endswith("alice-run") and ours[0].interval == (18, 22)
    assert column(rows(), "note") == ["new cable", ""]
    database_of("bob", 1, sizes="1M")  # far above the peak that Alice's config records
    added("bob")
    assert not audit(CPU_FOLDER).errors


@pytest.mark.parametrize("suffix", ["", "-run"])
def test_colleagues_who_differ_threefold_conflict_by_name(suffix):
    database_of("alice", 20), database_of("bob", 60)
    said = bench(f"db add alice{suffix} bob{suffix}", code=1).err
    assert all(part in said for part in ("20.0 us", "60.0 us", "alice-run", "bob-run"))
    assert column(rows(), "Duration(us)") == ["20.0"] * 2
    follow(said, "to take the new rows")
    assert column(rows(), "Duration(us)") == ["60.0"] * 2


def test_of_times_that_agree_the_later_run_stays_in_any_order():
    database_of("old", 20, facts={"started": "2026-03-01T12:00:00+08:00"})
    database_of("new", 22, facts={"started": "2026-03-01T05:00:00+00:00"})
    for root, order in (("one", ("old", "new")), ("two", ("new", "old"))):
        for source in order:
            folder = added(source, root=root).destination.folder
        assert column(rows(folder), "Duration(us)") == ["22.0"] * 2


def test_a_copy_of_a_filed_run_changes_nothing():
    added(write_run("first"))
    assert not added(shutil.copytree("first", "second")).changes


def test_a_dry_run_shows_each_change_from_old_to_new():
    added(database_of("alice", 20, sizes="1K,2K,4K"))
    times = {1024: 22, 2048: 60, 4096: 18, 8192: 25}
    write_run("b", clock=lambda row: times[row.size_bytes], sizes="1K,2K,4K,8K")
    before = snapshot("results")
    shown = [line.split() for line in bench("db add b --dry-run", code=1).out.splitlines() if "allreduce" in line]
    assert [[line[0], *line[-4:]] for line in shown] == [
        ["updated", "1K", "20.0", "22.0", "+10%"],
        ["updated", "4K", "20.0", "18.0", "-10%"],
        ["added", "8K", "-", "25.0", "-"],
        ["conflict", "2K", "20.0", "60.0", "+200%"],
    ]
    assert snapshot("results") == before


@pytest.mark.parametrize("shared", ["", ",4096"])
@pytest.mark.parametrize("factor", [1.1, 3])
def test_new_sizes_join_an_inherited_curve_if_the_times_agree(shared, factor):
    inherited()
    before, sizes = rows(A3_FOLDER), ",".join(map(str, range(3072, 27000, 2048))) + shared
    write_run("a", clock=lambda row: straight(row) * factor, inventory=A3, device_name=NAME, sizes=sizes)
    assert bool(added("a").merge.conflicts) == (factor == 3)
    after = {row["message_bytes"]: float(row["Duration(us)"]) for row in rows(A3_FOLDER)}
    assert len(after) == (48 if factor == 3 else 60)
    assert all(after[row["message_bytes"]] == float(row["Duration(us)"]) for row in before)
    added("a", replace=True)
    assert len(rows(A3_FOLDER)) == 60


def test_bare_tables_need_a_device_and_come_back_from_their_backup():
    inherited(Path("mail"))
    assert "--device-name" in refused("db add mail")
    added("mail", device_name=NAME.lower(), cann_version="8.3.RC1")
    assert len(rows(A3_FOLDER)) == 48 and not any(each.origin for each in open_database(A3_FOLDER).entries("allreduce"))
    inherited(theirs := Path(NAME, "hccl/v8.5"))
    write_run("a", clock=lambda _: 99, inventory=A3, device_name=NAME, sizes="2K")
    backup = added("a", into=theirs, replace=True).backup
    added(backup, into=theirs, replace=True)
    assert rows(theirs)[0]["Duration(us)"] == "20.2"
    assert "neither a run folder" in refused(f"db add {Path(NAME, 'hccl/v8.5/backups')}")


@pytest.mark.parametrize("tiers", [True, False])
def test_the_printed_command_brings_back_tables_that_name_no_device_or_no_tier(tiers):
    (folder := Path("from a friend") if tiers else A3_FOLDER).mkdir(parents=True)
    text = f"message_bytes,num_devices,dtype,{'topology_tier,' * tiers}Duration(us)\n2048,2,DT_BF16,{'2,' * tiers}99\n"
    (folder / TABLE).write_text(text)
    write_run("a", clock=lambda _: 20, inventory=A3, device_name=NAME, sizes="2K")
    said = bench(["db", "add", "a", "--into", str(folder), "--replace"]).err
    assert column(rows(folder), "Duration(us)") == ["20.0"]
    subprocess.run(said.partition("was replaced: ")[2], shell=True, check=True)
    assert (folder / TABLE).read_text() == text


def test_no_database_is_made_inside_another_or_over_a_root():
    added(database_of("alice", 20))
    write_run("slow", clock=lambda _: 60, sizes="1K")
    before = snapshot("results")
    for folder in (CPU_FOLDER, *CPU_FOLDER.parents[:2]):
        assert "name that root" in refused(f"db add slow --db {folder}")
    assert str(CPU_FOLDER) in refused("db add slow --into results/db")
    assert snapshot("results") == before


def test_a_database_of_another_grid_comes_back_whole():
    added(database_of("alice", 20))
    before = rows()
    backup = added(write_run("b", "allgather", grid="2,2", devices="2"), replace=True).backup
    assert rows() == []
    added(backup, replace=True)
    assert rows() == before and open_database(CPU_FOLDER).topology.by_host and not audit(CPU_FOLDER).errors


def test_a_refused_merge_changes_nothing():
    added(database_of("alice", 20))
    database_of("bob", 20, grid="2,2", devices="2")
    database_of("carol", 21, sizes="4K")
    added(write_run("second", cann_version="9"), root="carol")
    (damaged := CPU_FOLDER.with_name("v9")).mkdir()
    (damaged / "provenance.json").write_text("{")
    before = snapshot("results")
    assert "no rows of that dtype" in refused("db add bob --dtype fp16 --replace")
    assert "provenance.json" in refused("db add carol") and snapshot("results") == before


def test_check_covers_every_version_and_the_others_take_the_newest(caplog):
    versions = ["unknown", "8.3.RC1.alpha001", "8.3.RC1", "8.3.0", "8.10.0"]
    for number, version in enumerate(versions):
        added(write_run(version, clock=lambda _, time=20 + number: time, sizes="1K", cann_version=version))
    assert [folder.name[1:] for folder in find_folders(Path("results/db"))] == versions
    assert list(hccl_bench.load("results/db").time_us) == [24] and "v8.10.0" in caplog.text
    done = bench("db query results/db --collective allreduce --sizes 1K --devices 2")
    assert "24.0" in done.out and "using the newest" in done.err
    with (CPU_FOLDER.with_name("v8.3.0") / TABLE).open("a") as file:
        file.write("2048,2,DT_BF16,1,-1,1\n")
    found = json.loads(bench("db check results/db --format json", code=1).out)
    assert len(found["databases"]) == 5 and len(found["errors"]) == 1 and "v8.3.0" in found["errors"][0]
    added(write_run("npu", inventory=A3, device_name=NAME))
    assert "several devices" in refused("db fit results/db")


def stored_times(folder):
    database = open_database(folder)
    return {(name, entry.key): entry for name in database.tables for entry in database.entries(name)}


@pytest.mark.parametrize("seed", range(8))
def test_no_default_loses_a_stored_time_and_a_second_merge_changes_nothing(seed):
    rng, sources = random.Random(seed), []
    if seed % 2:
        inherited()
    for step in range(14):
        before = stored_times(A3_FOLDER)
        if not sources or rng.random() < 0.65:
            sweep(
                f"run{step}",
                rng.choice([20, 23, 27, 33, 60]),
                rng.choice(["auto", "auto", "device", "kernel"]),
                ",".join(rng.sample(["1K", "2K", "3K", "4K"], rng.randint(1, 4))),
                mode=rng.choice(["AIV", "AIV", ""]),
                edit=within(rng.choice([0, 0.02, 0.2])),
                no_db=rng.random() < 0.5,
            )
            added(f"run{step}", root=(colleague := f"colleague{rng.randrange(2)}"))
            sources += [f"run{step}", colleague]
        else:
            chosen = rng.sample(sources, min(len(sources), 3))
            added(*chosen)
            once = snapshot("results")
            assert not added(*chosen).changes and not added("results/db").changes and snapshot("results") == once
        after = stored_times(A3_FOLDER)
        assert before.keys() <= after.keys()
        if changed := {key: old for key, old in before.items() if old.time_us != after[key].time_us}:
            shutil.copytree("results/db", f"restored{step}")
            restored = added(max(A3_FOLDER.glob("backups/*")), root=f"restored{step}", replace=True)
            back = stored_times(restored.destination.folder)
            assert all(
                old.origin and (back[key].time_us, back[key].origin) == (old.time_us, old.origin)
                for key, old in changed.items()
            )
