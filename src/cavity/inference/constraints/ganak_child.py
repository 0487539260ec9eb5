"""The process in which Ganak counts. It is run as a script, and imports nothing of cavity's.

Its arguments are the folder that holds pyganak, its parent's id, and the bytes that it may take. It reads a formula,
and then answers each request with a line: a whole number or a float, in hexadecimal.
"""

import os
import pickle
import sys
import threading
import time
from contextlib import suppress


def main() -> None:
    import resource

    folder, parent, memory = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    # Ganak prints, whatever it is told.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    threading.stack_size(1 << 18)
    threading.Thread(target=_outlive_nobody, args=(parent,), daemon=True).start()
    sys.path.insert(0, folder)
    import pyganak

    # It hands a whole number over as decimal text.
    sys.set_int_max_str_digits(0)
    for kind, limit in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, memory)):
        with suppress(ValueError, OSError):
            resource.setrlimit(kind, (limit, limit))
    size, clauses, weights, shown = pickle.load(sys.stdin.buffer)
    while True:
        units, factors = pickle.load(sys.stdin.buffer)
        counter = pyganak.WeightedCounter() if weights else pyganak.Counter()
        # Each factor is the weight of one more variable, which is true.
        scaling = range(size + 1, size + len(factors) + 1)
        counter.new_vars(size + len(factors))
        counter.add_clauses(clauses)
        counter.add_clauses([[literal] for literal in (*units, *scaling)])
        given = weights | dict(zip(scaling, factors, strict=True))
        for literal in sorted({sign * each for each in given for sign in (1, -1)}):
            counter.set_lit_weight(literal, given.get(literal, 1.0))
        if shown is not None:
            counter.set_sampling_set([*shown, *scaling])
        count = counter.count()
        del counter
        print(count.hex() if weights else hex(count), file=answers)


def _outlive_nobody(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


if __name__ == "__main__":
    main()
