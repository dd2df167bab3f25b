/* One layout for every architecture. Addresses are physical; build.rs sets IMAGE_BASE. */
ENTRY(_start)

SECTIONS {
    . = IMAGE_BASE;
    IMAGE_START = .;

    .text : {
        KEEP(*(.text.boot))

        /* The allocator's functions, and the shims that its hit paths are inlined into, lie
           together, so that an interrupt's return address tells whether it landed in one. */
        ALLOCATOR_START = .;
        *(.text.*umalloc* .text.*__rust_alloc .text.*__rust_alloc_zeroed)
        *(.text.*__rust_dealloc .text.*__rust_realloc)
        ALLOCATOR_END = .;

        *(.text .text.*)
    }
    .note : { KEEP(*(.note.Xen)) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }

    /* A new page: emulators are slow to write to one that holds code. */
    .data : ALIGN(4096) { *(.data .data.* .sdata .sdata.* .got .got.*) }
    /* The ELF loader zeroes this. */
    .bss : { *(.sbss .sbss.* .bss .bss.*) }

    IMAGE_END = ALIGN(4096);

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
