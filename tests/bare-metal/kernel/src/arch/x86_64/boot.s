// From the firmware, or from a start-up IPI, to Rust in long mode.

.set CODE64, 0x08
.set CODE32, 0x10
.set DATA,   0x18

// With this note, QEMU enters `_start` by the PVH protocol, and needs no boot loader.
.pushsection .note.Xen, "a", @note
    .balign 4
    .long 4, 8, 18                      // name size, value size, XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad _start
.popsection

.pushsection .text.boot, "ax"

// The other CPUs wake in real mode, in a copy of this, with %cs at its start.
.code16
.global TRAMPOLINE_START, TRAMPOLINE_END
TRAMPOLINE_START:
    cli
    lgdtl %cs:(gdt_pointer - TRAMPOLINE_START)
    movl $1, %eax                       // protection and caches on
    movl %eax, %cr0
    movw $DATA, %ax
    movw %ax, %ds
    ljmpl $CODE32, $_start
gdt_pointer:
    .word 4 * 8 - 1
    .long gdt
TRAMPOLINE_END:

// Protected mode, no paging. On the first CPU, %ebx points at the start info.
.code32
.global _start
_start:
    lgdtl gdt_pointer
    movl $(1 << 5), %eax                // CR4.PAE
    movl %eax, %cr4
    movl $level_4_table, %eax
    movl %eax, %cr3
    movl $0xc0000080, %ecx              // EFER
    rdmsr
    orl $(1 << 8), %eax                 // long mode
    wrmsr
    movl $(1 << 31 | 1), %eax           // paging and protection
    movl %eax, %cr0
    ljmpl $CODE64, $long_mode

.code64
long_mode:
    movw $DATA, %ax
    movw %ax, %ds
    movw %ax, %es
    movw %ax, %ss
    movl $1, %edi
    lock xaddl %edi, next_cpu(%rip)     // this CPU's number
    imulq ${stacks_size}, %rdi, %rsp
    addq $({stacks} + {stacks_size}), %rsp
    movl %ebx, %esi
    call {start}
.popsection

.pushsection .data.boot, "aw"
    .balign 4096
level_4_table:
    .quad level_3_table + 3             // present, writable
    .balign 4096
level_3_table:
    .set gib, 0
    .rept {mapped_gib}
        .quad level_2_tables + gib * 4096 + 3
        .set gib, gib + 1
    .endr
    .balign 4096
level_2_tables:
    .set page, 0
    .rept {mapped_gib} * 512
        .quad (page << 21) + 0x83       // present, writable, 2 MiB
        .set page, page + 1
    .endr
gdt:
    .quad 0
    .quad 0x00af9b000000ffff            // CODE64
    .quad 0x00cf9b000000ffff            // CODE32
    .quad 0x00cf93000000ffff            // DATA
next_cpu:
    .long 0
.popsection
