/* A cave is the unused end of a page of code, where we can put a little of our own. */
#pragma once

#include "process/remote/registers.h"

enum { CAVE_NAME_BYTES = 32 };

struct cave {
	unsigned char code[RECOVERY_CODE_BYTES];
	char name[CAVE_NAME_BYTES];
	char mark[16];
};

/* 0 if there is none. */
uint64_t find_cave(const struct remote *remote, const registers *original);
