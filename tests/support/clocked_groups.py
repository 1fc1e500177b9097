"""Stands in for the GroupRunner, over the made-up ranks of made_up.py."""

from hccl_bench.ranks.groups import GroupResult


class ClockedGroups:
    def __init__(self, ranks):
        self.ranks = ranks

    def run(self, probes):
        return [self._run(probe) for probe in probes]

    def _run(self, probe):
        answers = None
        try:
            while True:
                doing, name, arguments, _ = probe.script.send(answers)
                if name in ("time_stalls", "time_device"):
                    answers = dict.fromkeys(probe.ranks, 0.0 if name == "time_stalls" else [1e-3] * 5)
                else:
                    answers = self.ranks.ask([probe.ranks], doing, name, **arguments)
        except StopIteration as ended:
            return GroupResult(probe.ranks, ended.value)
