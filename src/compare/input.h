/* A file of results, of whichever kind, read whole. */
#pragma once

#include "profile/profile.h"
#include "trace/function_table.h"

enum input_kind { INPUT_LATENCY, INPUT_RECORDING, INPUT_PROFILE, INPUT_EXECUTABLE };

/* Told by content. A file that is none of the others is taken for saved latency output. */
enum input_kind input_kind_of(const char *path);
const char *input_kind_text(enum input_kind kind);

/* Fails unless both can be opened and are of one kind. */
int inputs_check_alike(const char *first, const char *second, struct error *err);

/* The file itself, or a directory's files in the order of their numbers, without hidden ones. */
int list_saved_files(const char *path, string_list *paths, struct error *err);
