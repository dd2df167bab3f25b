/* From the PVH entry to kmain, in 32-bit mode. */
#include "stacks.h"

    .section .note.pvh, "a", @note
    .long 4, 4, 18 /* XEN_ELFNOTE_PHYS32_ENTRY */
    .asciz "Xen"
    .long start

    .section .text.start, "ax"
    .globl start
start:
    mov $SPARE_STACK_TOP, %esp
    call set_up_machine
    mov $TASK_STACK_TOP - 12, %esp
    push %ebx /* the start info */
    call kmain

    .globl timer_entry
timer_entry:
    pushal
    mov %esp, %ebx
    mov $INTERRUPT_STACK_TOP, %esp
    cld
    call timer_interrupt
    mov %ebx, %esp
    popal
    iret

    .section .note.GNU-stack, "", @progbits
