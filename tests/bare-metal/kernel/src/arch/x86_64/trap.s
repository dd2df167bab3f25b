// One 16-byte stub for each vector, and the code that saves and resumes a `Frame`.

.pushsection .text.trap, "ax"
    .balign 16
.global TRAP_STUBS
TRAP_STUBS:
    .set vector, 0
    .rept {vectors}
        // The CPU pushes an error code for the exceptions in this mask. Even out the rest.
        .if ((0x60227d00 >> vector) & 1) == 0
            pushq $0
        .endif
        pushq $vector
        jmp save_frame
        .balign 16
        .set vector, vector + 1
    .endr

save_frame:
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
        pushq %\register
    .endr
    cld
    movq %rsp, %rdi
    // A non-maskable interrupt stays on the stack that it found, which may be the interrupt stack.
    // So %rsp must be valid at every instruction.
    cmpq ${nmi}, 15 * 8(%rsp)
    je 1f
    imulq ${stacks_size}, %gs:0, %rax   // this CPU's interrupt stack
    leaq ({stacks} + {stack_size})(%rax), %rsp
1:  call {dispatch}
    movq %rax, %rsp
    .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax
        popq %\register
    .endr
    addq $16, %rsp                      // the vector and the error code
    iretq
.popsection
