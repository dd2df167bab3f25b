// The code that saves and resumes a `Frame`.

// Applies `sd` or `ld` to every register but zero, sp, gp and tp, which stays with its CPU.
.macro each_register op
    .irp n, 1,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        \op x\n, \n * 8(sp)
    .endr
.endm

.pushsection .text.trap, "ax"
.option push
.option arch, +m
    .balign 4
.global TRAP_ENTRY
TRAP_ENTRY:
    addi sp, sp, -{frame_size}
    each_register sd
    csrr t0, sepc
    sd t0, 32 * 8(sp)

    mv a0, sp
    csrr a1, scause
    li t0, {stacks_size}                // this CPU's interrupt stack
    mul t0, t0, tp
    la sp, {stacks} + {stack_size}
    add sp, sp, t0
    call {dispatch}
    mv sp, a0

    ld t0, 32 * 8(sp)
    csrw sepc, t0
    each_register ld
    addi sp, sp, {frame_size}
    sret                                // every task resumes with the same sstatus
.option pop
.popsection
