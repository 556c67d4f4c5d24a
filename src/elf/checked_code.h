/*
 * The code that a program hashes in its own memory, as FIPS modules do before they first run. One
 * changed byte there, a patch or a uprobe, makes it abort. OpenSSL 3, libgcrypt and NSS hash their
 * files instead, which tracing leaves alone.
 */
#pragma once

#include "elf/elf_file.h"

#define CHECKED_CODE_OBSTACLE "the program checks that code against a hash (FIPS), and would abort"

struct checked_range {
	uint64_t start;
	uint64_t end;
};

struct checked_code {
	VEC(struct checked_range) ranges;
	/* The file has such a check, and no symbols that tell of which part. */
	bool may_be_anywhere;
};

void checked_code_read(struct checked_code *checked, const struct elf_file *file);
void checked_code_free(struct checked_code *checked);

/* Whether one of the known ranges has a byte from `start` up to `end`. */
bool checked_code_overlaps(const struct checked_code *checked, uint64_t start, uint64_t end);
