/* The functions of a module of LLVM's IR, as rustc writes it before any optimisation. */
#pragma once

#include <stdio.h>

#include "base/name_table.h"

struct llvm_function {
	VEC(uint32_t) callees;
	size_t instruction_count;
	bool is_defined;
	bool is_always_inlined;
	bool is_never_inlined;
	bool never_returns;
	/* That of an `async` function or block. */
	bool is_async_body;
	bool is_recursive;
	bool has_loop;
	bool calls_by_pointer;
	/* See llvm_function_is_trivial. */
	enum { NOT_JUDGED, JUDGED_TRIVIAL, JUDGED_NOT_TRIVIAL } judgement;
};

/* All zeros is an empty one. */
struct llvm_module {
	struct name_table symbols;
	/* By the numbers of their symbols. */
	VEC(struct llvm_function) functions;
};

void llvm_module_read(struct llvm_module *module, FILE *text);
void llvm_module_free(struct llvm_module *module);

/* Whether it is short, and has no loop and no call once its callees are inlined. Panics aside. */
bool llvm_function_is_trivial(struct llvm_module *module, uint32_t number);
