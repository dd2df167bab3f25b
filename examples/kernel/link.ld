ENTRY(_start)

SECTIONS {
    . = 0x80200000; /* OpenSBI jumps here. */
    image_start = .;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : ALIGN(4K) { *(.rodata .rodata.* .srodata .srodata.*) }
    .eh_frame : { *(.eh_frame) }
    .data : ALIGN(4K) { *(.data .data.* .sdata .sdata.*) }
    .bss : { *(.bss .bss.* .sbss .sbss.*) } /* QEMU clears it. Another loader may not. */
    . = ALIGN(16) + 64K;
    stack_top = .;
    image_end = .;
}
