/* What the files of the libFuzzer targets share. */
#pragma once

#include "base/files.h"
#include "base/messages.h"

struct input {
	const char *bytes;
	size_t size;
	/* The same as a string, and as a file. */
	char *text;
	int fd;
	struct fd_path path;
};

extern struct messages quiet;
extern struct error err;
extern FILE *nowhere;

void fuzz_elf(const struct input *input);
void fuzz_types(const struct input *input);
void fuzz_code(const struct input *input);
void fuzz_package(const struct input *input);
void fuzz_agent(const struct input *input);
void fuzz_tracking(const struct input *input);
void fuzz_injection(const struct input *input);
