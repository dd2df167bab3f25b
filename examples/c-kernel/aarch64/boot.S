/* From QEMU's entry, at EL1, to kmain. The task runs on SP_EL0, and exceptions on SP_EL1. */
#include "stacks.h"

    .section .text.start, "ax"
    .globl start
start:
    ldr x0, =SPARE_STACK_TOP
    mov sp, x0
    adr x0, vectors
    msr vbar_el1, x0
    bl set_up_machine
    ldr x0, =INTERRUPT_STACK_TOP
    mov sp, x0
    msr spsel, #0
    ldr x0, =TASK_STACK_TOP
    mov sp, x0
    mov x0, #0
    bl kmain

/* x18 is not saved: it holds the per-CPU pointer, which nothing may change. */
timer_entry:
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 30
    str x\n, [sp, #-16]!
    .endr
    bl timer_interrupt
    .irp n, 30, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0
    ldr x\n, [sp], #16
    .endr
    eret

fault_entry:
    ldr x0, =SPARE_STACK_TOP
    mov sp, x0
    mrs x0, far_el1
    b fault
    .ltorg

    .balign 2048
vectors: /* a fault, an interrupt and two others from the task, and a fault from a handler */
    .irp entry, fault_entry, timer_entry, fault_entry, fault_entry, fault_entry
    .balign 128
    b \entry
    .endr
