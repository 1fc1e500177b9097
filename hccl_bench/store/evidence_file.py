"""Packs what a vendor needs of a run into one archive, without secrets."""

import zipfile
from pathlib import Path

from hccl_bench.hardware.secrets import HIDDEN
from hccl_bench.store.run_folder import RESULTS_FILE
from hccl_bench.store.run_record import RUN_FILE

EVIDENCE_FILE, HARDWARE_FOLDER = "evidence.zip", "hardware"
_FOLDERS = (HARDWARE_FOLDER, "faults")
_README = f"""\
Evidence from one run of hccl-bench. It holds host names, device addresses and serial numbers.
Passwords, tokens and keys are replaced by {HIDDEN}.

{RUN_FILE:<24}the command, versions and settings; each host's cards, driver and firmware; the findings
{RESULTS_FILE:<24}what was measured
hardware/before.txt     what npu-smi and hccn_tool printed before the run
hardware/after.txt      what they printed after it, or after a fault
hardware/readings.json  the same, as hccl-bench read it
faults/                 each rank's whole error, and HCCL's logs

A part is missing if the run had nothing for it.
"""


def pack_evidence(folder: Path) -> Path:
    """Writes the archive into the run folder. Secrets were hidden before its files were stored."""
    own = [folder / RUN_FILE, folder / RESULTS_FILE]
    quoted = sorted(path for name in _FOLDERS for path in (folder / name).rglob("*"))
    target, draft = folder / EVIDENCE_FILE, folder / f".{EVIDENCE_FILE}.tmp"
    try:
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("README.txt", _README)
            for path in (path for path in own + quoted if path.is_file() and not path.is_symlink()):
                archive.writestr(str(path.relative_to(folder)), path.read_bytes())
        return draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
