// From OpenSBI to Rust. Every hart arrives in supervisor mode, without paging.
// On the first one, a1 points at the device tree.

.pushsection .text.boot, "ax"
.option push
.option arch, +m, +a
.global _start
_start:
    la t0, next_cpu
    li t1, 1
    amoadd.d a0, t1, (t0)               // this CPU's number

    addi t0, a0, 1
    li t1, {stacks_size}
    mul t0, t0, t1
    la sp, {stacks}
    add sp, sp, t0
    tail {start}
.option pop
.popsection

.pushsection .data.boot, "aw"
    .balign 8
next_cpu:
    .quad 0
.popsection
