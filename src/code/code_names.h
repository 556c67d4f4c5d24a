/* What the code at an address of a file is called. The binary must be being read. */
#pragma once

#include "elf/binary.h"
#include "elf/source_frames.h"

/*
 * The function's symbol, or NULL. One with no size stands only for the code that is surely its own.
 */
struct symbol *code_symbol_at(struct binary *binary, uint64_t address);

/* As source_frames_at. A stub of the linker is "free@plt", and other code with no symbol `unnamed`.
 */
void code_frames_at(struct binary *binary, uint64_t address, enum path_form form,
		    const char *unnamed, source_frames *frames);
/* A new string: "program+0x8850" for a function that begins there, or for 0 only the file's name.
 */
char *unnamed_code(const char *path, uint64_t start);
