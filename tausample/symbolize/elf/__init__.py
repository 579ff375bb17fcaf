"""The structure of an ELF file: sections, segments, symbols, PLT stubs and USDT markers."""
