// From the firmware, or from PSCI, to Rust with the MMU on. Every CPU arrives at EL1.

.pushsection .text.boot, "ax"
.global _start
_start:
    // Atomic instructions need normal, cacheable memory, so the MMU comes first.
    mov x0, #0xff00                     // attribute 0 is a device, 1 is write-back memory
    msr mair_el1, x0
    ldr x0, =0x200803519                // 40-bit physical and 39-bit virtual addresses,
    msr tcr_el1, x0                     // 4 KiB granule, cached walks, no upper half
    ldr x0, =level_1_table
    msr ttbr0_el1, x0
    tlbi vmalle1
    dsb nsh
    isb
    mrs x0, sctlr_el1
    mov x1, #(1 << 12 | 1 << 2 | 1)     // instruction cache, data cache, MMU
    orr x0, x0, x1
    msr sctlr_el1, x0
    isb

    ldr x1, =next_cpu
1:  ldxr x0, [x1]                       // this CPU's number
    add x2, x0, #1
    stxr w3, x2, [x1]
    cbnz w3, 1b

    ldr x1, ={stacks}
    ldr x3, ={stacks_size}
    madd x1, x2, x3, x1
    mov sp, x1
    ldr x1, ={ram}                      // the device tree
    b {start}
    .ltorg
.popsection

.pushsection .data.boot, "aw"
    .balign 4096
level_1_table:                          // 1 GiB blocks
    .quad 3 << 53 | 0x401               // devices: never executed, accessed
    .set gib, 1
    .rept 255
        .quad gib << 30 | 0x705         // memory: accessed, inner shareable
        .set gib, gib + 1
    .endr
next_cpu:
    .quad 0
.popsection
