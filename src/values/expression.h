/* A value as the user writes it, such as len(request.body) or i32(*(arg0+16)). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_TERMS = 16, MAX_EXPRESSION_BYTES = 255 };

enum term_kind {
	/* These stand alone. */
	TERM_NAME,
	TERM_ARGUMENT,
	TERM_RESULT,
	TERM_ERRNO,
	TERM_NUMBER,
	/* These apply to the one before. */
	TERM_FIELD,
	TERM_INDEX,
	TERM_OFFSET,
	TERM_TARGET,
	/* Its number is an `enum plain_type`. */
	TERM_CAST,
	TERM_TEXT,
	TERM_LENGTH,
	TERM_BUCKET,
	TERM_WORD,
	TERM_FILE,
	/* This one applies to two. */
	TERM_SIZED_TEXT,
};

/* The types that need no debug information. */
enum plain_type {
	TYPE_I8,
	TYPE_I16,
	TYPE_I32,
	TYPE_I64,
	TYPE_U8,
	TYPE_U16,
	TYPE_U32,
	TYPE_U64,
	TYPE_F32,
	TYPE_F64,
	TYPE_BOOL,
	TYPE_POINTER,
	TYPE_C_STRING,
	TYPE_ERRNO,
};

struct term {
	enum term_kind kind;
	/* Where its name lies in the text. */
	uint8_t start;
	uint8_t length;
	int64_t number;
};

struct expression {
	char text[MAX_EXPRESSION_BYTES + 1];
	/* Each after those that it applies to. */
	struct term terms[MAX_TERMS];
	size_t count;
};

/* Reads as much as is a value. Returns what it expected, or NULL on success. */
const char *expression_parse(struct expression *expression, const char **at);
bool expression_has(const struct expression *expression, enum term_kind kind);
/* How many bytes at `text` could be a name. */
size_t name_length(const char *text);
