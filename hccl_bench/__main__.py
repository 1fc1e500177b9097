"""Where the program starts. It imports next to nothing, so that Ctrl-C is quiet from the first moment."""

import gc
import os
import signal

from hccl_bench.base.bundle import prefer_libraries

_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    usual = signal.getsignal(signal.SIGINT)
    if usual is signal.default_int_handler:  # a background job goes on ignoring it
        # There is nothing to clean up yet, and an import can swallow an exception or turn it into another.
        signal.signal(signal.SIGINT, lambda *_: os._exit(_INTERRUPTED))
    gc.set_threshold(50_000)  # the usual 700 would walk all that has been imported, again and again
    prefer_libraries()
    from hccl_bench.cli import main as command_line

    try:
        signal.signal(signal.SIGINT, usual)
        command_line.main()
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None
    finally:
        gc.freeze()  # or the interpreter would walk all of it again as it ends


if __name__ == "__main__":
    main()
