/* Finds the functions of -f in a file, and makes sites of their entries and exits. */
#pragma once

#include "base/messages.h"
#include "base/name_table.h"
#include "elf/binary.h"
#include "elf/name_pattern.h"
#include "plan/allocators.h"

/* The provider of every function's span. */
#define FUNCTION_PROVIDER "fn"

/* The name of sites in functions that are watched only for those that tail-call them. */
#define TAIL_CALLEE ""

struct function_request {
	struct site_finder finder;
	pattern_list patterns;
	/* What the files so far have shown of each pattern. */
	VEC(struct pattern_findings {
		/* Then libraries are not searched for it, apart from those that the user named. */
		bool is_in_executable;
		bool is_inlined;
		/* It names an `async fn` whose body is no function of its own. */
		bool has_lost_body;
		bool is_timed;
		/* Why the last match was refused. */
		const char *obstacle;
	}) findings;
	/* NULL unless allocators are wanted too. */
	struct allocator_findings *allocators;
	/* The labels of --by symbol. */
	struct name_table symbols;
	/* If only listed: the functions that no engine can time. */
	VEC(struct refused_function {
		char *path;
		char *name;
		uint64_t address;
		const char *obstacle;
	}) refused;
};

int function_request_add(struct function_request *request, const char *pattern, struct error *err);
void function_request_add_allocators(struct function_request *request);
void function_request_free(struct function_request *request);

/* Fails on the first pattern that has given nothing to time. */
int function_request_check(const struct function_request *request, const char *place,
			   struct error *err);
