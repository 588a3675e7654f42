/* Both of QEMU's boards have 512 KiB or more at each address. */
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) }
    .bss 0x20000000 : { *(.bss .bss.* COMMON) }
    /DISCARD/ : { *(.ARM.exidx*) }
}
