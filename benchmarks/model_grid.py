"""The time that `model` takes to price 200 steps: 20 layouts of DeepSeek-V3, each at 10 token counts."""

import json
import tempfile
from pathlib import Path
from statistics import median

from common import PRODUCT, state, timed

from tests.support.decoders import write_config
from tests.support.made_up import A3, write_run

GRID = "--tp 1,2,4,8,16 --ep 16,32,64,128 --tokens 1,2,4,8,16,32,64,128,256,512"
RUNS = 5


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Made-up times, since only the size of the tables matters here.
        run = write_run(folder / "run", "a3-matrix", inventory=A3, devices="2,4,8,16,32,64,128")
        timed([*PRODUCT, "db", "add", str(run)], folder)
        command = [*PRODUCT, "model", str(write_config("deepseek-v3", folder)), *GRID.split(), "--db", "results/db"]
        timed([*command, "--output", "grid.json"], folder)
        steps = json.loads((folder / "grid.json").read_text())["steps"]
        state("steps priced", sum(step["step_us"] is not None for step in steps), at_least=200)
        state("seconds for the whole command", median(timed(command, folder)[0] for _ in range(RUNS)), at_most=2)


if __name__ == "__main__":
    main()
