"""Puts the double in place of torch-npu's profiler when that is imported. The rest of torch-npu stays real."""

import sys
from importlib.machinery import PathFinder, SourceFileLoader

from hand_over import hand_over


def replace_in(module):
    import profiler_double

    module.profile = profiler_double.profile
    module.tensorboard_trace_handler = profiler_double.tensorboard_trace_handler


class Replacing(SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        replace_in(module)


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "torch_npu.profiler":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = Replacing(name, spec.origin)
        return spec


hand_over()
if "torch_npu.profiler" in sys.modules:
    replace_in(sys.modules["torch_npu.profiler"])
else:
    sys.meta_path.insert(0, Finder)
