/* Turns a value's expression into what a hit at one place does to read it. */
#pragma once

#include "values/expression.h"
#include "values/value.h"

/* A name that needs no debug information, as a system call's parameters have. */
struct plain_parameter {
	char name[16];
	enum plain_type type;
	uint8_t argument;
	/* It is a descriptor, and stands for its file. */
	bool is_file;
	/* It is a path, from the directory of the descriptor before it. */
	bool is_in_directory;
	/* It is another name for an earlier one. */
	bool is_alias;
};

/* All that names can mean at one hook. */
struct value_scope {
	/* Its `info` is NULL if no name needs that. */
	struct code_place place;
	/* For messages: the probe or the function. */
	const char *title;
	struct arg_spec arguments[MAX_ARGUMENTS];
	size_t argument_count;
	variables variables;
	VEC(struct plain_parameter) parameters;
	/* Else a name may be missing for want of debug information. */
	bool has_all_names;
	/* The compiler may not yet have written its future. */
	bool is_inlined_poll;
	/* With no `addr` if the debug information does not have it. */
	Dwarf_Die function;
	enum { NO_RESULT, RESULT_IS_RETURNED, RESULT_OF_RUST, RESULT_OF_KERNEL } result;
	/* Why there is none although it has ended here, or NULL. */
	const char *result_obstacle;
};

void value_scope_free(struct value_scope *scope);

struct compiled_value {
	enum value_form form;
	enum label_kind number_kind;
	/* As in `struct value_spec`. */
	bool is_declared;
	bool takes_word;
	bool takes_length;
	bool takes_bucket;
	struct steps steps;
	/* The caller frees it. */
	struct notation notation;
};

enum value_fault compile_value(struct value_scope *scope, const struct expression *expression,
			       struct compiled_value *compiled, struct error *err);
/* For a list of arguments. One that is no value still gets steps, which say so. */
struct compiled_value compile_variable(struct value_scope *scope, struct variable *variable);
struct compiled_value compile_parameter(struct value_scope *scope,
					const struct plain_parameter *parameter);
/* The same for the result. It has no form if there is none. */
struct compiled_value compile_result(struct value_scope *scope);
struct compiled_value compile_operand(const struct arg_spec *arg);
