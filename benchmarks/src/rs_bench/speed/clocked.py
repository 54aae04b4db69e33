"""`clocked.py CODE [ARGUMENT...]` runs Python code, and then prints the seconds spent searching.

Those are the seconds inside the network, with its NMS. They go on the last line of standard error.
"""

import atexit
import sys
import time
from typing import Any

if __name__ == "__main__":
    code, spent = sys.argv.pop(1), [0.0]
    if sys.argv[1:]:  # A command does this before it imports torch.
        from rs_engine.allocator import collect_less_garbage, reduce_page_faults

        reduce_page_faults()
        collect_less_garbage()
    from rs_engine.detection.inference.window_batches import WindowBatches

    run = WindowBatches._run

    def _timed(*arguments: Any) -> Any:
        started, before = time.perf_counter(), spent[0]
        result = run(*arguments)
        spent[0] = before + time.perf_counter() - started
        return result

    WindowBatches._run = _timed  # type: ignore[assignment, method-assign]
    atexit.register(lambda: sys.stderr.write(f"\n{spent[0]}\n"))
    exec(code)
