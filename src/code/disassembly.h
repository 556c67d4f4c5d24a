/* Instructions as text. Zydis spells those of x86-64, and in a build for arm64 Capstone its own. */
#pragma once

#include "code/code_map.h"

/* False where it gives only each instruction's word. */
bool can_disassemble(int machine);
/* A new string. x86-64 is in Intel's syntax, and addresses are as the file was linked. */
char *disassemble(int machine, const unsigned char *bytes, const struct instruction *instruction);
