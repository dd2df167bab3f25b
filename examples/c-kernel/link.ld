ENTRY(start)

PHDRS { text PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); note PT_NOTE; }

SECTIONS {
    . = BASE;
    .text : { KEEP(*(.text.start)) *(.text .text.*) } :text
    .note : { KEEP(*(.note.pvh)) } :text :note
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } :text
    . = ALIGN(4K);
    .data : { *(.data .data.* .sdata .sdata.* .got .got.*) } :data
    .bss : { *(.sbss .sbss.* .bss .bss.* COMMON) }
    image_end = .;
    /DISCARD/ : { *(.eh_frame .comment .note.*) }
}
