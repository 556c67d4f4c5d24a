/* The output of a view: a file, standard output, or on a terminal the pager. */
#pragma once

#include "base/output.h"

struct paging {
	/* NULL for standard output. */
	const char *output_path;
	bool avoids_pager;
	/* Under sudo, the file is root's. */
	bool stays_root;
};

struct paged_output {
	FILE *file;
	struct output *output;
	bool is_paged;
};

int paged_output_open(struct paged_output *paged, const struct paging *paging, struct error *err);

/* Reports whether all was written. A reader that has seen enough and left is no failure. */
int paged_output_finish(struct paged_output *paged, struct error *err);

/* Waits for the pager to end. */
void paged_output_free(struct paged_output *paged);
