/* From OpenSBI, in supervisor mode, to kmain. */
#include "stacks.h"

    .section .text.start, "ax"
    .globl start
start:
    li t0, 3 << 13 /* With the floating-point unit off, any use of it is a fault. */
    csrc sstatus, t0
    lla t0, trap_entry
    csrw stvec, t0
    lla t0, INTERRUPT_STACK_TOP
    csrw sscratch, t0
    lla sp, SPARE_STACK_TOP
    call set_up_machine
    lla sp, TASK_STACK_TOP
    li a0, 0
    call kmain

    .balign 4
trap_entry:
    csrrw sp, sscratch, sp
    .irp register, ra, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7
    addi sp, sp, -8
    sd \register, (sp)
    .endr
    csrr t0, scause
    bgez t0, fault_entry
    call timer_interrupt
    .irp register, a7, a6, a5, a4, a3, a2, a1, a0, t6, t5, t4, t3, t2, t1, t0, ra
    ld \register, (sp)
    addi sp, sp, 8
    .endr
    csrrw sp, sscratch, sp
    sret

fault_entry:
    lla sp, SPARE_STACK_TOP
    csrr a0, stval
    call fault
