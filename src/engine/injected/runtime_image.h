/* The runtime as it lies in a process: code, then data, then a page that a fork wipes. */
#pragma once

#include "core/instance.h"

struct runtime_image {
	/* In whole pages. */
	size_t code_bytes;
	size_t data_bytes;
	/* How much of both is not zeros. */
	size_t filled_bytes;
	size_t boot_offset;
	/* Runtimes of other builds are strangers to us. */
	uint32_t hash;
	/* As if it lay at address 0. */
	const struct boot_record *boot;
	const struct instance_handlers *handlers;
};

const struct runtime_image *runtime_image(void);
/* New memory of `filled_bytes`, for that address. */
unsigned char *runtime_image_link(uint64_t address);
struct instance_handlers runtime_image_handlers(uint64_t address);

#define HANDLER_AT(image_address, name) ((image_address) + (uintptr_t)runtime_image()->boot->name)
