/* From the PVH entry, in 32-bit mode, to kmain in 64-bit mode, with the first GiB mapped. */
#include "stacks.h"

    .section .note.pvh, "a", @note
    .long 4, 4, 18 /* XEN_ELFNOTE_PHYS32_ENTRY */
    .asciz "Xen"
    .long start

    .section .text.start, "ax"
    .code32
    .globl start
start:
    mov $SPARE_STACK_TOP, %esp
    mov %cr4, %eax
    or $0x20, %eax /* PAE */
    mov %eax, %cr4
    mov $top_table, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx /* EFER */
    rdmsr
    or $0x100, %eax /* long mode */
    wrmsr
    mov %cr0, %eax
    or $0x80000000, %eax /* paging */
    mov %eax, %cr0
    lgdt gdt_pointer
    ljmp $8, $start64

    .code64
start64:
    xor %eax, %eax
    mov %eax, %ss
    call set_up_machine
    mov $TASK_STACK_TOP, %esp
    mov %ebx, %edi /* the start info */
    call kmain

    .globl timer_entry
timer_entry:
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .endr
    mov %rsp, %rbx
    mov $INTERRUPT_STACK_TOP, %esp
    cld
    call timer_interrupt
    mov %rbx, %rsp
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rbx, rax
    pop %\register
    .endr
    iretq

    .data
    .balign 4096
top_table:
    .quad middle_table + 3
    .balign 4096
middle_table:
    .quad low_table + 3
    .balign 4096
    .globl low_table
low_table: /* present, writable pages of 2 MiB */
    .set page, 0
    .rept 512
    .quad page << 21 | 0x83
    .set page, page + 1
    .endr
gdt:
    .quad 0, 0x00209a0000000000 /* nothing, and 64-bit code */
gdt_pointer:
    .word 15
    .quad gdt

    .section .note.GNU-stack, "", @progbits
