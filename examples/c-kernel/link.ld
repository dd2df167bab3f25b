ENTRY(start32)

PHDRS { text PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); note PT_NOTE; }

SECTIONS {
    . = 1M;
    .note : { KEEP(*(.note.pvh)) } :text :note
    .text : { *(.text .text.*) } :text
    .rodata : { *(.rodata .rodata.*) }
    . = ALIGN(4K);
    .data : { *(.data .data.* .got .got.*) } :data
    .bss : { *(.bss .bss.* COMMON) }
    image_end = .;
    /DISCARD/ : { *(.eh_frame .comment .note.*) }
}
