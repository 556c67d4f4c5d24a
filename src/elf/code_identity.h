/* What tells the code of one build from that of another. */
#pragma once

#include "elf/debug_file.h"

/* The file's build id. Without one, "crc32-" and a checksum of its code and of where that lies. */
struct build_id code_identity_of(const struct elf_file *file);
/* A debug file has the build id of its program, and none of the code. */
bool elf_has_code(const struct elf_file *file);
