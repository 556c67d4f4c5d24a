/* Keeps C functions of one name apart that lie in different programs or libraries of a run. */
#pragma once

#include "elf/binary.h"

/* All zeros is a new one. */
struct name_owners {
	/* By the hash of a name: the place in `owners` of the first file that had it, plus one. */
	struct int_map numbers;
	VEC(struct name_owner) owners;
};

/*
 * `name` is the symbol's within `binary`, which is being read, and was loaded from `path`. Returns
 * a new string such as "init@libplugin.so" if another file has taken that name, and else NULL.
 */
char *name_owners_claim(struct name_owners *owners, const char *name, const struct symbol *symbol,
			const struct binary *binary, const char *path);
void name_owners_free(struct name_owners *owners);
