"""The verdict of `profile`, on public profiles, on copies of them with a planted fault, and on made-up jobs."""

import csv
import json
import random
import re
import shlex
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean, median

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.profiles.page import profile_document
from hccl_bench.profiles.workflow import examine_profile
from tests.support.made_up import write_run
from tests.support.product import SHARED, bench, needs_shared, refused
from tests.support.profiles import write_job

PROFILES = SHARED / "profiles"
TIMES, BANDWIDTH = "Communication Time Info", "Communication Bandwidth Info"
SIZE, TRANSIT = "Transit Size(MB)", "Transit Time(ms)"


def answer(folder="prof", db=None, devices=None):
    return profile_document(examine_profile(Path(folder), devices, db and Path(db))).data


def verdict(*arguments, **options):
    return answer(*arguments, **options)["verdict"]


def copy(name, without=()):
    shutil.copytree(PROFILES / name, "prof", ignore=shutil.ignore_patterns(*without), copy_function=shutil.copyfile)
    for folder in (Path("prof"), *Path("prof").rglob("*/")):
        folder.chmod(0o755)


def file_of(rank, name):
    (path,) = Path("prof").glob(f"rank*{rank}_ascend_pt/**/{name}")
    return path


@contextmanager
def editing(path):
    data = json.loads(path.read_text())
    yield data
    path.write_text(json.dumps(data))


def operations(data):
    listed = (each for step in data.values() for kind in step.values() for each in kind.items())
    return {name: fields for name, fields in listed if not name.startswith("Total")}


def lengthen(rank, part, ms, only=""):
    with editing(file_of(rank, "communication.json")) as data:
        for name, call in operations(data).items():
            for key in ("Elapse Time(ms)", f"{part} Time(ms)") if only in name else ():
                call[TIMES][key] += ms


def own_records(folder):
    """Returns each call's microseconds and traffic on each rank, read from the files with nothing of the product."""
    calls = defaultdict(dict)
    for output in sorted(
        {path.parent for path in folder.rglob("*") if path.suffix in (".csv", ".db") or "comm" in path.name}
    ):
        rank = int(match[1]) if (match := re.match(r"rank_?(\d)", output.parent.name)) else 0
        if (output / "communication.json").exists():
            for name, call in operations(json.loads((output / "communication.json").read_text())).items():
                moved = [each for transport, each in call[BANDWIDTH].items() if transport != "SDMA"]
                times = [call[TIMES][f"{part} Time(ms)"] * 1e3 for part in ("Elapse", "Transit", "Wait", "Idle")]
                calls[name.partition("@")[0]][rank] = [*times, *(sum(e[key] for e in moved) for key in (SIZE, TRANSIT))]
        elif (output / "analysis.db").exists():
            with closing(sqlite3.connect(f"file:{output}/analysis.db?immutable=1", uri=True)) as database:
                for name, *figures in database.execute("""
                    SELECT hccl_op_name, elapse_time * 1e3, t.transit_time * 1e3, wait_time * 1e3, idle_time * 1e3,
                    transit_size, b.transit_time FROM CommAnalyzerTime t JOIN CommAnalyzerBandwidth b
                    USING (hccl_op_name) WHERE transport_type = 'SDMA'"""):
                    calls[name][rank] = figures
        for path in output.glob("kernel_details.csv"):
            for row in csv.DictReader(path.read_text().splitlines()):
                if row["Name"].startswith("hcom_"):
                    record = calls[row["Name"]].setdefault(rank, [0] * 6)
                    record[0] = max(record[0], float(row["Duration(us)"]))
    return calls


# The links that a rank uses at once, where the main stream shows no transit: by the last digits of the group.
LINKS_AT_ONCE = {"483": 7, "612": 3}


def expected_call(name, ranks):
    shortest = min(record[0] for record in ranks.values())
    parts = []
    for us, transit, wait, _, _, link_ms in ranks.values():
        if transit or wait or link_ms:
            transit = transit or min(link_ms * 1e3 / LINKS_AT_ONCE.get(name.split("_")[3], 1), us - wait)
            wait = max(wait, us - shortest)
            parts.append((transit, wait, us - transit - wait))
    return fmean(record[0] for record in ranks.values()), [fmean(each) for each in zip(*parts, strict=True)]


@needs_shared
@pytest.mark.parametrize("name", ["level1_text", "level1_db", "cann83_4p", "legacy_2023", "level0_text"])
def test_every_figure_of_a_public_profile_follows_from_its_files(name):
    calls, alike = own_records(PROFILES / name), defaultdict(list)
    for call, ranks in calls.items():  # in these profiles, the bytes on the links tell the sizes apart
        alike[(*call.split("_")[1:4], max(record[4] for record in ranks.values()))].append(call)
    expected, total = [], 0
    for (*_, megabytes), names in alike.items():
        means, parts = zip(*(expected_call(call, calls[call]) for call in names), strict=True)
        records = [record for call in names for record in calls[call].values()]
        split = [fmean(each) for each in zip(*filter(None, parts), strict=True)] or [None] * 3
        gb_s = sum(record[4] for record in records) / sum(record[5] for record in records) if megabytes else None
        longest = max(record[0] for record in records)
        expected.append([sum(means), len(names), fmean(means), median(means), longest, *split, megabytes or None, gb_s])
        total += sum(record[0] for record in records)
    found = answer(PROFILES / name)
    columns = ["total_us", "calls", "mean_us", "median_us", "longest_us"]
    columns += ["transit_us", "wait_us", "idle_us", "link_mb", "link_gb_s"]
    rows = [[row[column] for column in columns] for row in found["rows"]]
    for row, wanted in zip(*(sorted(each, key=lambda row: row[0]) for each in (rows, expected)), strict=True):
        assert row[:5] == pytest.approx(wanted[:5], abs=0.01)
        assert row[5:8] == pytest.approx(wanted[5:8], abs=0.3)
        assert row[8:] == pytest.approx(wanted[8:], abs=1e-4)
    assert found["verdict"]["communication_us"] == pytest.approx(total / len(found["ranks"]))
    assert sum(found["verdict"]["shares"].values()) == pytest.approx(1, abs=1e-3)


@needs_shared
def test_the_links_of_public_profiles_follow_from_their_matrices():
    path = next((PROFILES / "level1_text").rglob("communication_matrix.json"))
    total = next(links for name, links in operations(json.loads(path.read_text())).items() if "-total" in name)
    found = {link["peer"]: link["gb_s"] for link in answer(PROFILES / "level1_text")["links"] if link["rank"] == 0}
    assert found == pytest.approx({peer: total[f"0-{peer}"]["Bandwidth(GB/s)"] for peer in range(1, 8)}, abs=1e-4)

    path = next((PROFILES / "level1_db").rglob("analysis.db"))
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        sql = "SELECT dst_rank + 0, bandwidth FROM CommAnalyzerMatrix WHERE hccl_op_name LIKE '%total' AND dst_rank > 0"
        wanted = dict(database.execute(sql))
    assert {link["peer"]: link["gb_s"] for link in answer(PROFILES / "level1_db")["links"]} == pytest.approx(wanted)

    links = [link for link in answer(PROFILES / "legacy_2023")["links"] if link["group"] == "483"]
    total = json.loads((PROFILES / "legacy_2023/communication_matrix.json").read_text())["step2"]["collective"]
    wanted = [total["Total Op Info"][f"0-{peer}"]["Bandwidth(GB/s)"] for peer in range(2, 8)]
    assert [link["gb_s"] for link in links[1:]] == pytest.approx(wanted, rel=1e-3)

    # The matrix numbers a link's ends within its group: 0-1 of the group 2,3, and 1-0 of the group 0,2.
    links = {(link["rank"], link["peer"]): link["gb_s"] for link in answer(PROFILES / "cann83_4p")["links"]}
    assert links[2, 3] == pytest.approx((751.6334 + 375.8167) / (40.2466 + 19.3067), abs=1e-3)
    assert links[2, 0] == pytest.approx((622.3299 + 16.7772) / (32.6514 + 0.8026), abs=1e-3)


@needs_shared
def test_the_json_and_sqlite_forms_give_the_same_answer():
    copy("cann83_4p")
    from_json = answer()
    for name in ("communication.json", "communication_matrix.json"):
        file_of(2, name).unlink()
    assert answer() == from_json


@needs_shared
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("level1_text", "idle"),
        ("level1_db", "idle"),
        *((name, "unknown") for name in ("cann83_4p", "legacy_2023", "level0_text")),
    ],
)
def test_an_untouched_profile_does_not_blame_the_network(name, kind):
    found = answer(PROFILES / name)
    assert found["verdict"]["kind"] == kind and found["verdict"]["shares"]["network"] == 0
    assert not any(link["slow"] for link in found["links"]) and "record every rank" in found["verdict"]["advice"]
    assert all(row["transfer_us"] is None for row in found["rows"] if row["ranks"] != (2, 3))
    assert kind != "idle" or {row["num_devices"] for row in found["rows"]} == {8}


@needs_shared
def test_the_terminal_starts_with_the_verdict_and_ends_with_a_command():
    copy("level1_text")
    lines = bench("profile prof").out.splitlines()
    said = " ".join(lines)
    assert lines[0].startswith("The calls are idle for 93%") and lines[-1].strip() == "hccl-bench profile prof"
    assert "even, at 15.4 to 16.0 GB/s" in said and "78.8 ms for member 5" in said and "transfer" not in said
    assert max(map(len, lines)) <= 80
    shown = bench(f"profile {PROFILES}/cann83_4p").out
    assert re.search(r"reducescatter +311 MB\* +16667 .* 18\.7", shown) and "lacks ranks 0,1" in shown


@needs_shared
@pytest.mark.parametrize(
    ("name", "rank", "ends", "group", "peer"), [("level1_text", 0, "0-5", "586", 5), ("cann83_4p", 2, "0-1", "691", 3)]
)
def test_a_planted_slow_link(name, rank, ends, group, peer):
    copy(name)
    with editing(file_of(rank, "communication_matrix.json")) as data:
        for links in (each for key, each in operations(data).items() if key.endswith(group)):
            links[ends][TRANSIT] *= 2.5
    found = verdict()
    assert found["kind"] == "network" and [(link["rank"], link["peer"]) for link in found["slow_links"]] == [
        (rank, peer)
    ]
    assert found["shares"]["network"] > 0.05 and "diagnose" in found["next_commands"][0]


@needs_shared
def test_a_planted_slow_link_in_the_sqlite_form():
    copy("level1_db")
    with closing(sqlite3.connect(file_of(0, "analysis.db"))) as database, database:
        database.execute("UPDATE CommAnalyzerMatrix SET transit_time = transit_time * 2 WHERE dst_rank = '3'")
    assert "from rank 0 to rank 3 moves 7.5" in verdict()["text"]


@needs_shared
@pytest.mark.parametrize(
    ("name", "waiting", "late", "only"),
    [("level1_text", 1, 0, ""), ("level1_text", 0, 1, ""), ("cann83_4p", 3, 2, "_691_")],
)
def test_a_planted_late_rank(name, waiting, late, only):
    copy(name)
    lengthen(waiting, "Wait", 25, only)
    found = verdict()
    assert (found["kind"], found["late_ranks"], found["slow_links"]) == ("straggler", [late], [])


@needs_shared
def test_a_planted_idle_host():
    copy("cann83_4p")
    lengthen(2, "Idle", 40, "_691_")
    lengthen(3, "Wait", 40, "_691_")
    found = verdict()
    assert found["problems"] == ["idle"] and found["shares"]["idle"] == pytest.approx(160 / 430, abs=0.02)


@needs_shared
@pytest.mark.parametrize(
    ("name", "value"), [("ASCEND_LAUNCH_BLOCKING", "1"), ("ASCEND_GLOBAL_LOG_LEVEL", "0"), ("HCCL_ALGO", "level1:ring")]
)
def test_a_planted_setting(name, value):
    copy("cann83_4p")
    with editing(file_of(3, "profiler_metadata.json")) as data:
        data["ENV_VARIABLES"][name] = value
    found = verdict()
    assert found["kind"] == "settings" and f"{name}={value} on rank 3" in found["text"]
    assert found["next_commands"][0] == f"unset {name}"


@needs_shared
def test_a_planted_setting_in_the_sqlite_form():
    copy("level1_db", without=["*-shm", "*-wal"])
    with closing(sqlite3.connect(file_of(0, "ascend_pytorch_profiler_0.db"))) as database, database:
        database.execute("REPLACE INTO META_DATA VALUES ('ENV_VARIABLES', ?)", ['{"ASCEND_LAUNCH_BLOCKING": "1"}'])
    assert verdict()["problems"] == ["settings", "idle"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("planted", "problems", "late", "links"),
    [
        ({}, [], [], []),
        ({"compute": {5: 1.2}}, ["straggler"], [5], []),  # its host is then late for the other one, and is not named
        ({"compute": {6: 1.5, 7: 1.5}, "per_host": 8, "hosts": 1, "jitter": 0.05}, ["straggler"], [6, 7], []),
        ({"jitter": 0.4, "layers": 60}, ["straggler"], [], []),
        ({"links": {(1, 0): 3}}, ["network"], [], [(1, 0)]),
        ({"links": {(6, 2): 3}}, ["network"], [], [(6, 2)]),
        ({"idle": {2: 2000}}, ["idle"], [], []),
        ({"idle": {2: 2000}, "hosts": 6, "per_host": 2}, ["idle"], [], []),
    ],
)
def test_made_up_jobs(seed, planted, problems, late, links):
    found = answer(write_job(Path("prof"), seed=seed, **planted))
    said = found["verdict"]
    assert (said["kind"], said["problems"], said["late_ranks"]) == ([*problems, "none"][0], problems, late)
    assert said["idle_ranks"] == list(planted.get("idle", ()))
    assert [(link["rank"], link["peer"]) for link in said["slow_links"]] == links
    for row in found["rows"]:
        assert row["transit_us"] + row["wait_us"] + row["idle_us"] == pytest.approx(row["mean_us"], abs=0.01)


def test_without_the_late_rank_or_the_profilers_split_the_verdict_is_unknown():
    write_job(Path("prof"), hosts=1, compute={3: 2})
    shutil.rmtree("prof/rank3_ascend_pt")
    found = answer()
    assert found["verdict"]["kind"] == "unknown" and "lacks rank 3" in found["verdict"]["advice"]
    assert [row["transfer_us"] for row in found["rows"]] == [None]
    for path in write_job(Path("whole"), hosts=1).rglob("communication*.json"):
        path.unlink()
    assert "did not record" in verdict("whole")["text"] and verdict("whole")["kind"] == "unknown"
    write_run("alone", sizes="8M,32M", devices="4", clock=lambda row: 500)
    assert verdict("whole", db="alone")["kind"] == "none"


@pytest.mark.parametrize("filed", [False, True])
def test_a_database_or_run_shows_links_that_are_all_slow(filed):
    everywhere = {(a, b): 3 for a in range(4) for b in range(4)}
    write_job(Path("prof"), hosts=1, links=everywhere)
    write_job(Path("healthy"), hosts=1)
    db = write_run("alone", sizes="8M,16M,32M", devices="4", clock=lambda row: row.message_bytes / 2**24 * 500)
    if filed:
        bench(f"db add {db} --db db")
        db = "db"
    assert verdict()["kind"] == "none" and "--db results/alone" in verdict()["next_commands"][-1]
    found = answer(db=db)
    (row,) = found["rows"]
    assert (row["database_us"], row["database_ratio"]) == (500, round(row["mean_us"] / 500, 3))
    assert found["verdict"]["kind"] == "network" and found["verdict"]["shares"]["network"] > 0.5
    assert verdict("healthy", db=db)["next_commands"][-1] == "hccl-bench tune profile.yaml"


@needs_shared
def test_without_sizes_the_bytes_on_the_links_find_the_time_in_a_run():
    write_run("alone", "reducescatter", sizes="256M,2G", clock=lambda row: row.message_bytes / 2e4, max_memory="64G")
    rows = [row for row in answer(PROFILES / "cann83_4p", db="alone")["rows"] if row["database_us"]]
    assert [row["database_us"] for row in rows] == pytest.approx([440468480 / 2e4, 311164928 / 2e4], rel=1e-4)


def test_the_next_commands_work():
    write_job(Path("my prof"), hosts=1, per_host=2)
    scenario, run, _ = (command.removeprefix("hccl-bench ") for command in verdict("my prof")["next_commands"])
    assert shlex.split(scenario)[1] == "my prof"
    Path("my prof").rename("prof")
    bench(scenario.replace("'my prof'", "prof"))
    assert "1 planned" in bench(f"{run} --backend hccl --device-name ATLAS_800_A2_313T_64G --dry-run").out


def test_outputs():
    write_job(Path("prof"), per_host=8, links={(1, 0): 3})
    names = ["prof/a.json", "a.md", "a.html", "a.xml", "a.prom"]
    for _ in range(2):
        done = bench(f"profile prof --format json --lang zh {' '.join(f'--output {name}' for name in names)}")
    written = json.loads(Path("prof/a.json").read_text())
    assert written["verdict"]["kind"] == "network" and written["rows"] == json.loads(done.out)
    assert written["verdict"]["text"] in done.err and len(written["links"]) == 16 * 8
    page = re.sub(r"(?ms)^```$.*?^```$", "", Path("a.md").read_text(encoding="utf-8"))
    assert "网络较慢" in page and not re.findall(r"(?i)\b(?:the|link|calls|time|group)\b", page)
    assert Path("a.xml").read_text().count("<failure") == 1 and 'cause="network"' in Path("a.prom").read_text()
    assert "also read" in refused(f"profile prof --output {file_of(15, 'communication.json')}")


def test_any_bad_value_in_the_profilers_files_is_one_clear_error_or_harmless():
    rng = random.Random(0)
    write_job(Path("prof"), hosts=1, per_host=2, layers=2)
    names = ("communication.json", "communication_matrix.json", "profiler_metadata.json")
    outcomes = set()
    for _ in range(60):
        path = file_of(0, rng.choice(names))
        before = path.read_text()
        with editing(path) as place:
            while isinstance(place[key := rng.choice(list(place))], dict) and place[key] and rng.random() < 0.9:
                place = place[key]
            place[key] = rng.choice([None, "", "N/A", -1, 0, 1e300, 1e-300, [], [{}], {}, {"a": 1}, True])
        try:
            json.dumps(answer(), allow_nan=False)
            outcomes.add("read")
        except UserError as error:
            assert path.name in str(error)
            outcomes.add("refused")
        path.write_text(before)
    assert outcomes == {"read", "refused"}
