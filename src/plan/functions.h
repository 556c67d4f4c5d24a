/* Finds the functions of -f in a file, and gives them their spans and their hooks. */
#pragma once

#include "base/messages.h"
#include "base/name_table.h"
#include "elf/name_pattern.h"
#include "plan/allocators.h"

/* The provider of every function's span. */
#define FUNCTION_PROVIDER "fn"

/* What a pattern's functions are for. */
struct function_use {
	enum { USE_TIMED, USE_IMPORTED, USE_AS_POINT } kind;
	/* Of a point. */
	enum site_role role;
	bool is_at_return;
};

struct function_request {
	pattern_list patterns;
	/* What the files so far have shown of each pattern. */
	VEC(struct pattern_findings {
		/* Then libraries are not searched for it, apart from those that the user named. */
		bool is_in_executable;
		struct function_use use;
		/* It sits out a second search of the same files. */
		bool is_resting;
		/* The user knows that it is a library's, and not the end of a path in the program.
		 */
		bool was_told_apart;
		bool is_inlined;
		/* Why the inlined copies of a match cannot be counted. */
		const char *doubt;
		bool is_timed;
		/* Why the last match was refused. */
		const char *obstacle;
	}) findings;
	/* The texts of those patterns that are a part of what was typed. */
	string_list pieces;
	/* Which of the functions whose copies cannot be counted the run looks for in samples. */
	enum { SAMPLES_NO_FUNCTION, SAMPLES_NAMED_FUNCTIONS, SAMPLES_ANY_FUNCTION } sampled;
	/*
	 * The inlined functions that were named, and whose copies cannot be counted. With
	 * SAMPLES_ANY_FUNCTION it has all that match, and those that are hooked have no doubt.
	 */
	VEC(struct doubtful_function {
		char *name;
		const char *doubt;
		bool is_of_rust;
		/* As code_file_id gives it, and where its copies and its own code lie in that file.
		 */
		uint64_t file_id;
		VEC(struct ranked_code {
			uint64_t start;
			uint64_t end;
			/* A copy has a higher one than what it lies in. */
			uint32_t rank;
		}) code;
	}) doubtful;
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
	/* And those that were inlined, once for each unit and instance. */
	VEC(struct listed_origin {
		const struct hooked_file *file;
		char *name;
		const char *doubt;
		size_t copy_count;
		/* One of the copies. It lasts until file_forget_names. */
		Dwarf_Die entry;
	}) inlined;
	/* The program was built by --cargo, so that is no advice to give. */
	bool is_built_for_it;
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

/* Whether the value of --start or --end is fn:NAME, or fn:NAME:return. */
bool names_function_point(const char *text);
int function_request_add_point(struct function_request *request, const char *text,
			       enum site_role role, struct error *err);
/* A name that nothing has becomes the one that ends so, if any. Returns whether any has changed. */
bool function_request_take_suffixes(struct function_request *request, struct messages *messages);
/* For the value of -f. */
int function_request_add(struct function_request *request, const char *list, struct error *err);
/* For a program that was built for it. Globs pass over `left_out`, which must outlive it. */
void function_request_note_build(struct function_request *request,
				 const struct name_table *left_out);
void function_request_free(struct function_request *request);

/* Whether some function is known only by samples. */
bool function_request_needs_samples(const struct function_request *request);
/* Fails on the first pattern that has given nothing to time or to sample. */
int function_request_check(const struct function_request *request, const char *place,
			   struct error *err);
