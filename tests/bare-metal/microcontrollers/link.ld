/* QEMU loads each section where it runs, so there is no start-up copy. */
ENTRY(_start)

SECTIONS {
    .text CODE : { KEEP(*(.text.boot)) *(.text .text.* .rodata .rodata.* .srodata .srodata.*) }

    /* The stack comes first, so that it grows away from the heap. */
    STACK_TOP = RAM + 16K;
    .data STACK_TOP : { *(.data .data.* .sdata .sdata.*) }
    .bss : { *(.sbss .sbss.* .bss .bss.*) }

    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .eh_frame) }
}
