"""A Triton kernel that waits, and then stores each SM's cycle count and the time."""

import triton
import triton.language as tl

SLOTS = tl.constexpr(256)  # for that many SMs


@triton.jit
def _read(INSTRUCTION: tl.constexpr):
    return tl.inline_asm_elementwise(INSTRUCTION, "=l", [], tl.int64, is_pure=False, pack=1)


@triton.jit(do_not_specialize=["row", "wait_ns"])
def padmm_read_clock(readings, row, wait_ns):
    now = _read("mov.u64 $0, %globaltimer;")
    # At least until the timer's next tick, which may be a microsecond away. So the time is as
    # fresh after a call as before it, and no load of an argument lies between the two readings.
    until = now + wait_ns + 1
    while now < until:
        now = _read("mov.u64 $0, %globaltimer;")
    cycles = _read("mov.u64 $0, %clock64;")
    sm = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, is_pure=False, pack=1)
    place = readings + (row * SLOTS + sm % SLOTS) * 2
    tl.store(place, cycles)
    tl.store(place + 1, now)
