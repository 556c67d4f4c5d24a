/* The views of a trace, of its call tree and of its function table. Each stops early if `out`
 * fails. */
#pragma once

#include "base/user.h"
#include "trace/call_tree.h"
#include "trace/function_table.h"
#include "view/table.h"

int print_replay(FILE *out, struct trace *trace, struct error *err);
int print_chrome_trace(FILE *out, struct trace *trace, struct error *err);
/* Reads the trace once, and warns if its timeline would be too large to open. */
int weigh_chrome_trace(struct trace *trace, struct error *err);
int print_trace_info(FILE *out, struct trace *trace, enum format format, struct error *err);
int write_uftrace_directory(const char *path, struct trace *trace, const struct invoking_user *user,
			    struct error *err);

/* All of the tree, under a root called `title`. */
void print_call_graph(FILE *out, const struct call_tree *tree, const char *title);
/* The paths that lead to one function, and then all its calls merged. */
void print_function_graph(FILE *out, const struct call_tree *tree, uint32_t name);

void print_folded_stacks(FILE *out, const struct call_tree *tree);
/* For the search of a flame graph that leaves frames out. */
void print_flame_index(FILE *out, const struct call_tree *tree);
/* With `is_inline`, for a page that brings the script and the style itself. */
void print_flame_graph(FILE *out, const struct call_tree *tree, const char *title, bool is_inline);

int print_pprof_of_trace(FILE *out, struct trace *trace, struct error *err);
void print_pprof_of_tree(FILE *out, const struct call_tree *tree, const char *title);

#define REPORT_COLUMNS "total|self|calls|mean|p50|p99|max|name"
enum report_column { BY_TOTAL, BY_SELF, BY_CALLS, BY_MEAN, BY_P50, BY_P99, BY_MAX, BY_NAME };

void sort_function_table(function_table *table, enum report_column column);
void print_function_table(FILE *out, const function_table *table, enum format format,
			  bool counts_ticks);
json_t *function_object_new(const struct function_row *row, bool counts_ticks);
