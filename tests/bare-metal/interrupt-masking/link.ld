/* QEMU loads each section where it runs, and zeroes .bss. */
ENTRY(_start)

SECTIONS {
    .text BASE : { KEEP(*(.text.boot)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.* .got) }

    /* Emulation is slow if written data shares a page with code. */
    .data : ALIGN(16K) { *(.data .data.* .sdata .sdata.*) }
    .bss : {
        *(.sbss .sbss.* .bss .bss.*)
        . = ALIGN(16) + 64K;
        STACK_TOP = .;
    }

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
