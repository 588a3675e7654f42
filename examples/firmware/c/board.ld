INCLUDE memory.x
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.*) *(.rodata .rodata.*) } > FLASH
    .bss (NOLOAD) : { bss_start = .; *(.bss .bss.*) . = ALIGN(4); bss_end = .; } > RAM
    .data : { *(.data .data.*) } > RAM
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.*) }
}
ASSERT(SIZEOF(.data) == 0, "reset does not copy initialised data")
stack_top = ORIGIN(RAM) + LENGTH(RAM);
