"""How long a large workload and a large tuning table take to read. Run as `python -m bench.files`; it needs no GPU."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from tritongemm.policy.config import Config
from tritongemm.policy.entry import Entry, Task
from tritongemm.policy.problem import Fusion, Problem
from tritongemm.policy.table import Tables
from tritongemm.policy.target import TARGETS
from tritongemm.tuning.workload import read_workload

ROWS, ROWS_TARGET_S = 100_000, 5.0
ENTRIES, ENTRIES_TARGET_S = 10_000, 0.05
ROUNDS = 3
GPU = "sm90-nvidia-h200"

# A header, and a row that takes its M.
WORKLOADS = {
    "suite": ("m,n,k,dtype,layout", "{},4096,1024,fp16,nt"),
    "CUTLASS profiler": (
        "Operation,m,n,k,A,B,split_k_slices,batch_count",
        "cutlass_tensorop_h16816gemm_128x256_32x3_tn_align8,{},4096,1024,f16:row,f16:column,1,1",
    ),
    "AITER": ("M,N,K,q_dtype_w,splitK", "{},4096,1024,torch.int8,0"),
    "TunableOp": ("Validator,PT_VERSION,2.11.0", "GemmTunableOp_Half_TN,tn_4096_{}_1024,Default,0.01"),
}


def seconds(call: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return median(once() for _ in range(ROUNDS))


def workload_seconds(path: Path, header: str, row: str) -> float:
    """Every row is another product."""
    path.write_text("\n".join([header, *map(row.format, range(1, ROWS + 1))]))
    assert len(read_workload(path).jobs) == ROWS
    return seconds(lambda: read_workload(path))


def table_seconds(folder: Path) -> float:
    """What a process's first call adds: it opens the table and finds its entry."""
    tasks = [Task(Problem.dense(16, 64 * count, 4096), Fusion()) for count in range(1, ENTRIES + 1)]
    entries = (Entry(task.name, 16, 1, 16, Config(64, 64, 64), 10.0, 12.0) for task in tasks)
    (folder / f"{GPU}.jsonl").write_text("".join(entry.line() for entry in entries))
    os.environ["TRITONGEMM_CACHE_DIR"] = str(folder)
    assert Tables(GPU).find(tasks[-1], TARGETS["sm90"])
    return seconds(lambda: Tables(GPU).find(tasks[-1], TARGETS["sm90"]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in WORKLOADS.items():
            took = workload_seconds(Path(folder, "workload.csv"), *lines)
            print(f"{ROWS:,} {name} rows: {took:.1f} s; the target is {ROWS_TARGET_S:g}")
        took = table_seconds(Path(folder))
        print(f"A table of {ENTRIES:,} entries: {1000 * took:.0f} ms; the target is {1000 * ENTRIES_TARGET_S:g}")


if __name__ == "__main__":
    main()
