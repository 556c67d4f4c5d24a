/* Finds the functions of -f in a file, and gives them their spans and their hooks. */
#pragma once

#include "base/messages.h"
#include "base/name_table.h"
#include "elf/name_pattern.h"
#include "plan/allocators.h"

/* The provider of every function's span. */
#define FUNCTION_PROVIDER "fn"

struct function_request {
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
	/* The labels of --by symbol, if they are wanted. */
	bool wants_symbols;
	struct name_table symbols;
	/* If only listed: the functions that no engine can time. */
	bool is_only_listed;
	VEC(struct refused_function {
		char *path;
		char *name;
		uint64_t address;
		const char *obstacle;
	}) refused;
};

struct span_set;

/*
 * `is_program` if the file is the executable that the user means. `messages` may be NULL, to say
 * nothing of what is left out.
 */
void hook_named_functions(struct span_set *spans, struct hooked_file *file, bool is_program,
			  struct messages *messages);
/* A new string that tells the function from others of its span. */
char *instance_at(struct hooked_file *file, uint64_t start);

int function_request_add(struct function_request *request, const char *pattern, struct error *err);
void function_request_free(struct function_request *request);

/* Fails on the first pattern that has given nothing to time. */
int function_request_check(const struct function_request *request, const char *place,
			   struct error *err);
