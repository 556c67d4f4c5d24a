/* Unwind rules for one address of a stub, which lies in no object that could have them. */
#pragma once

#include "core/directory.h"
#include "core/stub_state.h"

/* The start of glibc's `struct dl_find_object`, which its headers have only from 2.35. */
struct found_object {
	uint64_t flags;
	const void *start;
	const void *end;
	const struct link_map *map;
	const void *unwind_rules;
};

/* An .eh_frame_hdr with no search table, and then the .eh_frame that it points to. */
struct __attribute__((packed, aligned(4))) unwind_rules {
	uint8_t header[4];
	int32_t frames_distance;
	struct __attribute__((packed)) {
		uint32_t length;
		uint32_t zero;
		uint8_t fields[12];
	} common;
	struct __attribute__((packed)) {
		uint32_t length;
		uint32_t common_distance;
		uint64_t start;
		uint64_t size;
		uint8_t return_rule[4];
		uint64_t return_address;
		uint8_t instructions[8];
	} own;
	uint32_t end;
};

/* NULL if no stub holds the address. */
const struct area_entry *area_at(const struct directory *directory, uintptr_t address);
/* It must be that of one of this thread's frames, which keeps its area from being unmapped. */
struct stub_state state_in_area(const struct area_entry *area, uintptr_t address);
/* By them, the stub was called from the instruction that it stands for. */
void write_unwind_rules(struct unwind_rules *rules, uintptr_t address, struct stub_state state);
