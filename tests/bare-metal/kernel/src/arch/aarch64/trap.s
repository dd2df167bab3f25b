// The vector table, and the code that saves and resumes a `Frame`.

// Applies `stp` or `ldp` to x0 to x29.
.macro each_pair op
    \op x0, x1, [sp, #0]
    \op x2, x3, [sp, #16]
    \op x4, x5, [sp, #32]
    \op x6, x7, [sp, #48]
    \op x8, x9, [sp, #64]
    \op x10, x11, [sp, #80]
    \op x12, x13, [sp, #96]
    \op x14, x15, [sp, #112]
    \op x16, x17, [sp, #128]
    \op x18, x19, [sp, #144]
    \op x20, x21, [sp, #160]
    \op x22, x23, [sp, #176]
    \op x24, x25, [sp, #192]
    \op x26, x27, [sp, #208]
    \op x28, x29, [sp, #224]
.endm

.pushsection .text.trap, "ax"
    .balign 2048
.global TRAP_VECTORS
TRAP_VECTORS:
    .set vector, 0
    .rept 16
        .if vector == 5                 // an IRQ at this level, on its own stack pointer
            b save_frame
        .else
            b {exception}
        .endif
        .balign 128
        .set vector, vector + 1
    .endr

save_frame:
    sub sp, sp, #{frame_size}
    each_pair stp
    mrs x0, elr_el1
    mrs x1, spsr_el1
    stp x30, x0, [sp, #240]
    str x1, [sp, #256]

    mov x0, sp
    mrs x1, tpidr_el1                   // this CPU's interrupt stack
    ldr x2, ={stacks_size}
    ldr x3, ={stacks} + {stack_size}
    madd x1, x1, x2, x3
    mov sp, x1
    bl {dispatch}
    mov sp, x0

    ldp x30, x0, [sp, #240]
    ldr x1, [sp, #256]
    msr elr_el1, x0
    msr spsr_el1, x1
    each_pair ldp
    add sp, sp, #{frame_size}
    eret
    .ltorg
.popsection
