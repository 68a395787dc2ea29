/* An STM32F405. The RAM holds only the stack, so nothing has to be copied or zeroed at reset. */
MEMORY {
  flash (rx) : ORIGIN = 0x08000000, LENGTH = 1M
  ram (rw) : ORIGIN = 0x20000000, LENGTH = 128K
}

SECTIONS {
  .text : {
    LONG(ORIGIN(ram) + LENGTH(ram))
    KEEP(*(.vectors))
    *(.text* .rodata*)
  } > flash
  .ARM.exidx : { *(.ARM.exidx*) } > flash
  .variables : { *(.data* .bss* COMMON .init_array*) } > ram
}

ASSERT(SIZEOF(.variables) == 0, "this start-up code does not initialise global variables")
